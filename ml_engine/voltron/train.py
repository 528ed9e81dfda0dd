"""Training and fine-tuning, resumable from a work folder, and validated on patients left out of it."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ml_engine.bundles import Bundle, Card
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import plan_paths, read_case, read_reference_plan
from ml_engine.planning.case import PlanningCase, ReferencePlan
from ml_engine.progress import Progress, silent, within
from ml_engine.voltron.basis import basis_of
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.evaluate import DoseScore, mean_score, score, score_parts
from ml_engine.voltron.experience import ranges_of, traits_of
from ml_engine.voltron.fitting import DoseRecipe, fit
from ml_engine.voltron.inputs import ORGAN_CHANNELS, organs_of
from ml_engine.voltron.model import DoseModel, shipped_model
from ml_engine.voltron.patches import make_sample
from ml_engine.voltron.predict import predict
from ml_engine.voltron.shipped import SITES, check_fields, folder_for

MIN_DOSE_PATIENTS = 3
HELD_OUT_SHARE = 0.2
# A planned dose further than this from the prescription is one fraction's, one phase's or another case's.
TARGET_DOSE_SHARES = (0.7, 1.3)


@dataclass(frozen=True)
class DoseExample:
    """One planned case. The card keeps both names, so use opaque keys, never identifiers."""

    key: str  # changes whenever the case or its dose does
    patient: str
    load: Callable[[], tuple[PlanningCase, ReferencePlan]]
    equipment: Equipment = GENERIC


def archive_examples(folder: Path) -> list[DoseExample]:
    """An example for each plan in a folder of case archives."""

    def example(case_path: Path, plan_path: Path) -> DoseExample:
        def load() -> tuple[PlanningCase, ReferencePlan]:
            case = read_case(case_path)
            return case, read_reference_plan(plan_path, case)

        content = hashlib.sha256(case_path.read_bytes() + plan_path.read_bytes()).hexdigest()
        return DoseExample(f"{plan_path.stem} {content[:8]}", case_path.stem, load)

    return [example(case, plan) for case, plans in plan_paths(folder).items() for plan in plans]


def hold_out(examples: Sequence[DoseExample], seen: Collection[str] = ()) -> set[str]:
    """A fifth of the patients, by a hash of their key, from those that the model has not learned from."""
    patients = {example.patient for example in examples}
    if len(patients) < MIN_DOSE_PATIENTS:
        raise InputError(
            f"fine-tuning needs plans of at least {MIN_DOSE_PATIENTS} patients, not {len(patients)}"
        )
    if not (unseen := sorted(patients - set(seen), key=_digest)):
        raise InputError("this model has learned from every one of these patients, so none can validate it")
    return set(unseen[: round(HELD_OUT_SHARE * len(patients))])


def fine_tune(
    examples: Sequence[DoseExample],
    work_folder: Path,
    base: Bundle | None = None,
    progress: Progress = silent,
    *,
    name: str = "Fine-tuned Voltron",
    recipe: DoseRecipe = DoseRecipe(),  # noqa: B008
    held_out: Collection[str] | None = None,
    simulated: bool = False,
) -> Bundle:
    """Train a copy of ``base``, by default the general model. Called again, it goes on where it stopped.

    The card's metrics compare the result with ``base`` and with the physics alone on the held-out patients,
    who take no part in training or in choosing the weights.
    """
    base = base or shipped_model().to_bundle()
    before, model = DoseModel.from_bundle(base), _trainable(base)
    networks = model.networks
    assert networks
    seen = base.card.data.get("trained_on", [])
    held_out = hold_out(examples, seen) if held_out is None else set(held_out)
    examples = sorted(examples, key=lambda example: example.key)
    training = [example for example in examples if example.patient not in held_out]
    validation = [example for example in examples if example.patient in held_out]
    if not training:
        raise InputError("no plan is left to train on")

    traits, organs = [], Counter[str]()
    for number, example in enumerate(examples):  # a bad one should stop the job now, not after the training
        progress(0.03 * number / len(examples), f"reading plan {number + 1} of {len(examples)}")
        case, plan = _loaded(example, model.card)
        if example.patient not in held_out:
            traits.append(traits_of(case, plan.fields))
            organs.update(organs_of(case))
    if not networks.preset.slots and "organs" not in model.card.config:
        commonest = sorted(organ for organ, _ in organs.most_common(ORGAN_CHANNELS))
        model = replace(model, card=replace(model.card, config={**model.card.config, "organs": commonest}))

    work_folder.mkdir(parents=True, exist_ok=True)
    samples = []
    for number, example in enumerate(training):
        progress(0.03 + 0.12 * number / len(training), f"preparing plan {number + 1} of {len(training)}")
        samples.append(np.load(prepare(model, example, work_folder), mmap_mode="c"))
    fingerprint = _digest([example.key for example in training])
    start = hashlib.sha256(b"".join(base.to_files().values())).hexdigest()
    checkpoint = work_folder / f"checkpoint-{_digest([fingerprint, start, asdict(recipe)])}.safetensors"
    losses = fit(networks, samples, recipe, checkpoint, within(progress, 0.15, 0.92))

    data = {
        "trained_on": sorted({*seen, *(example.patient for example in training)}),
        "held_out": sorted(held_out),
        "plans": len(training),
        "fingerprint": fingerprint,
        "base": base.card.name,
        "recipe": asdict(recipe),
    }
    ranges = {} if networks.preset.slots else ranges_of(traits)
    card = replace(model.card, name=name, simulated=simulated, input_ranges=ranges, data=data, metrics={})
    bundle = replace(model, card=card).to_bundle()
    stored = DoseModel.from_bundle(bundle)  # validate the weights as they are kept, which is rounded
    metrics = _validate(before, stored, validation, within(progress, 0.92, 1))
    progress(1.0, "done")
    return replace(bundle, card=replace(card, metrics={**metrics, "losses": losses}))


def _trainable(base: Bundle) -> DoseModel:
    """The physics alone is given networks that know what anatomy and dose look like, but correct nothing yet."""
    model = DoseModel.from_bundle(base)
    if model.networks:
        return model
    donor = DoseModel.from_bundle(Bundle.load(folder_for(SITES[0])))
    assert donor.networks
    donor.networks.forget_corrections()
    return replace(donor, card=replace(base.card, config={"preset": donor.card.config["preset"]}))


def prepare(model: DoseModel, example: DoseExample, work_folder: Path) -> Path:
    """The file that holds an example's sample, made if it is not there yet."""
    path = work_folder / f"sample-{_digest([example.key, model.card.config, repr(example.equipment)])}.npy"
    if not path.exists():
        case, plan = _loaded(example, model.card)
        inputs = basis_of(model, case, plan.fields, example.equipment).inputs
        assert inputs
        partial = path.with_suffix(".partial.npy")
        np.save(partial, make_sample(inputs, case, plan))
        partial.replace(path)
    return path


def _loaded(example: DoseExample, card: Card) -> tuple[PlanningCase, ReferencePlan]:
    try:
        case, plan = example.load()
        if plan.dose_gy.shape != case.hu.shape or not np.isfinite(plan.dose_gy).all():
            raise InputError("its dose must be numbers on the case's grid")
        top = max(case.targets, key=lambda target: target.prescription_gy or 0)
        median_gy = float(np.median(plan.dose_gy[top.mask]))
        if not TARGET_DOSE_SHARES[0] <= median_gy / case.prescription_gy <= TARGET_DOSE_SHARES[1]:
            raise InputError(
                f"its target gets {median_gy:.1f} Gy, but is prescribed {case.prescription_gy:g} Gy"
            )
        check_fields(card, plan.fields)
        return case, plan
    except InputError as error:
        raise InputError(f"plan {example.key}: {error}") from error


def _validate(
    before: DoseModel, after: DoseModel, examples: Sequence[DoseExample], progress: Progress
) -> dict[str, Any]:
    rows: list[dict[str, DoseScore]] = []
    for number, example in enumerate(examples):
        progress(number / len(examples), f"validating on plan {number + 1} of {len(examples)}")
        case, plan = _loaded(example, after.card)
        row = score_parts(after, case, plan, example.equipment)
        if before.networks:
            base = score(
                case, plan.dose_gy, predict(case, plan.fields, before, equipment=example.equipment).dose_gy
            )
        else:
            base = row["physics"]
        rows.append({"base": base, **row})
    if not rows:
        return {}
    means = {part: mean_score(row[part] for row in rows) for part in rows[0]}
    to_beat_gy = min(means[part].mae_gy for part in ("base", "physics") if part in means)
    return {
        "held_out": {part: asdict(mean) for part, mean in means.items()},
        "improved": means["ensemble"].mae_gy < to_beat_gy,
        "plans": [
            {"key": example.key, **{part: asdict(row[part]) for part in ("base", "ensemble")}}
            for example, row in zip(examples, rows, strict=True)
        ],
    }


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
