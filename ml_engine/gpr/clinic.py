"""A clinic's own model: four candidates are trained, one is chosen and calibrated, and then it is tested."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ml_engine.bundles import Bundle, Card
from ml_engine.criteria import LABELS, TG218, Criteria
from ml_engine.errors import InputError
from ml_engine.gpr import boosting, evaluate
from ml_engine.gpr.calibration import calibrate_cutoff, calibrate_interval, failures_needed, worst_by_plan
from ml_engine.gpr.examples import Example, fingerprint, planned_fields, rate_table, worst_fields
from ml_engine.gpr.figures import FIGURES, clearly_better, on_offer
from ml_engine.gpr.folds import OnCurves, cross_validate
from ml_engine.gpr.predict import Predictor, metric_table, network_tensors, ordered, trees_file
from ml_engine.gpr.ranges import TrainingRanges
from ml_engine.gpr.recipes import METHODS, RECIPES, Recipe
from ml_engine.gpr.sensitivity import SensitivityClaim, intervals, mean_residual, residual_limit
from ml_engine.gpr.split import split
from ml_engine.progress import Progress, silent, within

_MIN_PATIENTS_FOR_OTHER_CRITERIA = 20


@dataclass(frozen=True)
class TriageGoal:
    """What counts as a failure, and how many of them the clinic wants caught."""

    device: str
    criteria: str = TG218.label
    limit_percent: float = 95.0
    sensitivity_percent: float = 95.0


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The four methods, with trees that were given the dose check's figures or were not."""

    figures: dict[str, float]  # the median of each that they were given
    features: list[str]
    trees: dict[str, str]
    held_out: dict[str, np.ndarray]  # by method: (examples, labels)
    method: str  # the one with the least error at the goal's criteria
    errors: np.ndarray  # its absolute error on each example


def train_clinic(
    examples: Sequence[Example],
    aim: TriageGoal,
    recipe: Recipe = RECIPES["fine-tune"],
    *,
    name: str = "Clinic model",
    simulated: bool = False,
    seed: int = 0,
    checkpoints: Path | None = None,
    progress: Progress = silent,
    on_curves: OnCurves | None = None,
    on_saved: Callable[[], None] | None = None,
) -> Bundle:
    """Train, choose, calibrate and test a clinic's model.

    Everything is calibrated and tested on plans as they arrive, before any log: that is when they clear.
    """
    if aim.criteria not in LABELS:
        raise InputError(f"a model is trained at one of {', '.join(LABELS)}")
    failures_needed(aim.sensitivity_percent)  # refuses a senseless one before the long part
    parts = split([example for example in examples if aim.criteria in example.rates])
    training = parts.training
    failed = rate_table(training, [aim.criteria])[:, 0] < aim.limit_percent
    folds = boosting.assign_folds([example.patient for example in training], failed, recipe.folds, seed)
    labels = [label for label in LABELS if label == aim.criteria or _is_learnable(training, folds, label)]
    rates, column = rate_table(training, labels), labels.index(aim.criteria)

    learned = cross_validate(
        training,
        labels,
        folds,
        recipe,
        seed=seed,
        checkpoints=checkpoints,
        progress=within(progress, 0, 0.85),
        on_curves=on_curves,
        on_saved=on_saved,
    )
    medians = np.nanmedian(rates, axis=0)

    def candidates(figures: dict[str, float], stage: Progress) -> _Candidates:
        features, trees, by_trees = _boost(training, rates, folds, figures, seed, stage)
        by_field = {"network": learned.held_out, "boosting": by_trees}
        by_field["blend"] = (learned.held_out + by_trees) / 2
        held_out = {key: worst_fields(training, ordered(value, labels)) for key, value in by_field.items()}
        # One constant for every fold. Each fold's own would differ a little, and a cut-off among them could
        # fall under the final one and clear every plan.
        held_out["median"] = np.tile(ordered(medians[None], labels), (len(training), 1))
        errors = {key: np.abs(held_out[key] - rates)[:, column] for key in METHODS}
        method = min(METHODS, key=lambda key: errors[key].mean())
        return _Candidates(figures, features, trees, held_out, method, errors[method])

    best, figures_trial = candidates({}, within(progress, 0.85, 0.91)), None
    if offered := on_offer(training):
        informed = candidates(offered, within(progress, 0.91, 0.97))
        figures_trial = {"mae_with": float(informed.errors.mean()), "mae_without": float(best.errors.mean())}
        if clearly_better([example.patient for example in training], informed.errors, best.errors):
            best = informed
    method, held_out = best.method, best.held_out
    validation = {key: _accuracy(held_out[key], rates, labels, aim) for key in METHODS}

    config = {
        "method": method,
        "labels": labels,
        "width": learned.network.width,
        "use_mu": recipe.use_mu,
        "features": best.features,
        "figures": best.figures,
        "medians": medians.tolist(),
        "criteria": aim.criteria,
        "device": aim.device,
        "intervals": {
            label: asdict(calibrate_interval(held_out[method][:, index], rates[:, index]))
            for index, label in enumerate(labels)
        },
        **_calibrate(training, held_out[method][:, column], rates[:, column], aim),
    }
    data = {
        "training": _describe(training),
        "test": _describe(parts.test),
        "left_out": parts.left_out,
        "fingerprint": fingerprint(examples),
        "recipe": asdict(recipe),
        "seed": seed,
        "losses": np.round(learned.curves, 5).tolist(),
    }
    use = (
        f"Predicts passing rates at {Criteria.from_label(aim.criteria)} on {aim.device}. Once commissioned, "
        "it may call a plan low risk within the signed scope and the range of its training plans."
    )
    failed_plans = {one.plan for one, fails in zip(training, failed, strict=True) if fails}
    ranges = TrainingRanges.of(training, failed_plans, best.figures)
    card = Card("gpr", name, use, simulated, config, asdict(ranges), data)
    bundle = Bundle(card, network_tensors(learned.network, learned.scale), best.trees)
    progress(0.97, "testing on the latest patients")
    card.metrics.update(validation=validation, figures=figures_trial, **_test(bundle, parts.test, aim))
    return bundle


def judge(bundle: Bundle, examples: Sequence[Example], predicted: np.ndarray) -> dict[str, Any]:
    """Score a model's triage of the examples, given its predicted rates for ``planned_fields(examples)``."""
    config = bundle.card.config
    claim = SensitivityClaim.from_card(config, bundle.card.input_ranges)
    assert claim
    guess = worst_fields(examples, predicted)[:, config["labels"].index(claim.criteria)]
    truth, plans = rate_table(examples, [claim.criteria])[:, 0], [example.plan for example in examples]
    abstains = np.array([any(map(claim.ranges.outside, example.planned)) for example in examples])
    lowest, worst = worst_by_plan(plans, np.where(abstains, -1, guess), truth)
    cleared, limit_percent = claim.cutoff.clears(lowest), claim.cutoff.limit_percent
    return {
        "triage": asdict(evaluate.triage(cleared, worst, limit_percent)),
        "all_plans": asdict(evaluate.all_plans(cleared, worst < limit_percent, _sampling_weights(examples))),
        "abstained": int((lowest < 0).sum()),
        "points": {"plans": plans, "predicted": guess.round(2).tolist(), "measured": truth.tolist()},
    }


def _is_learnable(examples: Sequence[Example], folds: np.ndarray, label: str) -> bool:
    """Whether enough patients have this rate, whichever fold is held out."""
    fold_of = {one.patient: fold for one, fold in zip(examples, folds, strict=True) if label in one.rates}
    largest = np.bincount(list(fold_of.values()), minlength=1).max()
    return bool(len(fold_of) - largest >= _MIN_PATIENTS_FOR_OTHER_CRITERIA)


def _boost(
    examples: Sequence[Example],
    rates: np.ndarray,
    folds: np.ndarray,
    figures: Mapping[str, float],
    seed: int,
    progress: Progress,
) -> tuple[list[str], dict[str, str], np.ndarray]:
    """The features, the trees as text, and held-out rates for each planned field."""
    rows = [(number, one) for number, example in enumerate(examples) for one in example.planned]
    planned = len(rows)
    rows += [(number, one) for number, example in enumerate(examples) for one in example.delivered]
    owner, metrics = [number for number, _ in rows], [one.features for _, one in rows]
    features = sorted({key for row in metrics for key in row if key in figures or key not in FIGURES})
    table, texts, held_out = metric_table(metrics, features, figures), {}, []
    for output, column in enumerate(rates[owner].T):
        stage = within(progress, output / rates.shape[1], (output + 1) / rates.shape[1])
        trees, predicted = boosting.cross_fit(table, column, folds[owner], seed=seed, progress=stage)
        texts[trees_file(output)] = trees.text
        held_out.append(predicted[:planned])
    return features, texts, np.column_stack(held_out)


def _sampling_weights(examples: Sequence[Example]) -> np.ndarray:
    """Each plan's sampling weight, in the order of ``worst_by_plan``."""
    counts = {example.plan: example.sampling_weight for example in examples}
    return np.array([counts[plan] for plan in sorted(counts)])


def _calibrate(
    examples: Sequence[Example], guess: np.ndarray, truth: np.ndarray, aim: TriageGoal
) -> dict[str, Any]:
    names, plan = np.unique([example.plan for example in examples], return_inverse=True)
    lowest, worst = worst_by_plan(plan, guess, truth)
    cutoff = calibrate_cutoff(
        lowest, worst, aim.limit_percent, aim.sensitivity_percent, _sampling_weights(examples)
    )
    residuals = np.array([mean_residual(guess[plan == one], truth[plan == one]) for one in range(len(names))])
    return {"cutoff": asdict(cutoff), "surprise": residual_limit(residuals, cutoff.clears(lowest))}


def _accuracy(guess: np.ndarray, truth: np.ndarray, labels: Sequence[str], aim: TriageGoal) -> dict[str, Any]:
    return {
        label: asdict(evaluate.accuracy(guess[:, index], truth[:, index], aim.limit_percent))
        for index, label in enumerate(labels)
        if not np.isnan(truth[:, index]).all()
    }


def _test(bundle: Bundle, examples: Sequence[Example], aim: TriageGoal) -> dict[str, Any]:
    config, fields = bundle.card.config, planned_fields(examples)
    labels, inputs, metrics = (
        config["labels"],
        [one.input() for one in fields],
        [one.features for one in fields],
    )
    by_field = {
        method: Predictor(
            replace(bundle, card=replace(bundle.card, config=config | {"method": method}))
        ).rates(inputs, metrics)
        for method in METHODS
    }
    truth, chosen = rate_table(examples, labels), worst_fields(examples, by_field[config["method"]])
    return {
        "test": {
            key: _accuracy(worst_fields(examples, by_field[key]), truth, labels, aim) for key in METHODS
        },
        "coverage": {
            label: asdict(
                evaluate.coverage(*intervals(config)[label].around(chosen[:, index]), truth[:, index])
            )
            for index, label in enumerate(labels)
        },
        **judge(bundle, examples, by_field[config["method"]]),
    }


def _describe(examples: Sequence[Example]) -> dict[str, Any]:
    days = [example.measured_at for example in examples]
    return {
        "results": len(examples),
        "patients": len({example.patient for example in examples}),
        "plans": sorted({example.plan for example in examples}),
        "from": min(days).isoformat(),
        "to": max(days).isoformat(),
    }
