"""The starter model: a narrow network trained on simulated portal dosimetry."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from ml_engine.bundles import Bundle, Card
from ml_engine.criteria import LABELS
from ml_engine.gpr.batches import Batches
from ml_engine.gpr.calibration import calibrate_interval
from ml_engine.gpr.examples import Example, fingerprint, rate_table
from ml_engine.gpr.folds import first_network
from ml_engine.gpr.predict import Predictor, network_tensors, starter
from ml_engine.gpr.recipes import STARTER_RECIPE, Recipe
from ml_engine.gpr.simulated import any_measured_plan, measured_plans
from ml_engine.gpr.train import fit
from ml_engine.progress import Progress, silent, within

FAULT_SHARE = 0.15  # far above a clinic's, so that the network sees enough of each fault
TEST_SEEDS = 10_000_000  # plans from this seed on are never trained on or used to choose anything
STARTER_USE = (
    "Ranks fields by risk until a clinic has trained its own model. It has seen only simulated portal "
    "dosimetry of generic beams, so it may flag a plan and never clears one."
)


def train_starter(
    plans: int, recipe: Recipe = STARTER_RECIPE, workers: int = 1, progress: Progress = silent
) -> Bundle:
    """A recipe without a width continues from the shipped starter."""
    simulate = partial(any_measured_plan, fault_share=FAULT_SHARE)
    examples = measured_plans(simulate, range(plans), workers, within(progress, 0, 0.5))
    return learn(examples, recipe, within(progress, 0.5, 1))


def learn(examples: Sequence[Example], recipe: Recipe, progress: Progress = silent) -> Bundle:
    held_back = {example.patient for example in examples[-max(len(examples) // 20, 2) :]}
    watched = np.array([example.patient in held_back for example in examples])
    rates = rate_table(examples, LABELS)

    network = first_network(recipe, LABELS, seed=0)
    scale, losses = fit(
        network,
        Batches(examples, network, recipe.frozen_blocks, within(progress, 0, 0.1)),
        rates,
        np.flatnonzero(~watched),
        np.flatnonzero(watched),
        recipe,
        progress=within(progress, 0.1, 1),
    )
    config = {"method": "network", "labels": list(LABELS), "width": network.width, "use_mu": False}
    card = Card("gpr", "Starter", STARTER_USE, simulated=True, config=config)
    bundle = Bundle(card, network_tensors(network, scale))

    predictor = Predictor(bundle)
    validation = [example for example in examples if example.patient in held_back]
    predicted = predictor.rates([example.planned[0].input() for example in validation])
    card.config["intervals"] = {
        label: asdict(calibrate_interval(predicted[:, column], rates[watched, column]))
        for column, label in enumerate(LABELS)
    }
    card.data.update(
        plans=len({example.plan for example in examples}),
        fields=len(examples),
        validation_fields=len(validation),
        fingerprint=fingerprint(examples),
        recipe=asdict(recipe),
        losses=np.round(losses, 4).tolist(),
    )
    if recipe.width is None:
        card.data["continued_from"] = {
            key: starter().card.data[key] for key in ("plans", "fields", "fingerprint", "recipe")
        }
    card.metrics["validation"] = against_median(predicted, rates[watched])
    return bundle


def held_out(plans: int, fault_share: float, workers: int = 1) -> list[Example]:
    """Simulate test examples from seeds that training never uses."""
    simulate = partial(any_measured_plan, fault_share=fault_share)
    return measured_plans(simulate, range(TEST_SEEDS, TEST_SEEDS + plans), workers)


def against_median(predicted: np.ndarray, measured: np.ndarray) -> dict[str, Any]:
    """The model's error beside that of the best constant: the median of these very results."""
    report = {}
    for label, guess, truth in zip(LABELS, predicted.T, measured.T, strict=True):
        mae, baseline = (float(np.abs(truth - rates).mean()) for rates in (guess, np.median(truth)))
        report[label] = {
            "fields": len(truth),
            "mean": round(float(truth.mean()), 2),
            "sd": round(float(truth.std()), 2),
            "mae": round(mae, 3),
            "median_mae": round(baseline, 3),
            "ratio": round(mae / baseline, 3) if baseline else None,
        }
    return report
