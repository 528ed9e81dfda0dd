"""A clinic's own model, from its pairs of chamber and reference scans."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ml_engine.deconvolution import evaluate, train
from ml_engine.deconvolution.model import Model, ScanRanges
from ml_engine.deconvolution.network import TrainingWindows, fit
from ml_engine.deconvolution.pairs import Pair, fit_response
from ml_engine.deconvolution.predict import sharpen
from ml_engine.errors import InputError
from ml_engine.profiles.response import SIGMA_RANGE_MM, Response
from ml_engine.progress import Progress, silent

MIN_FIELD_SIZES = 3
MAX_PAIRS = 500
FOLDS = 5


def refine(base: Model, pairs: Sequence[Pair], linacs: int = 300, steps: int = 30) -> Model:
    """Train on from ``base``, on the pairs and on linacs simulated with the response fitted to them."""
    rng, design = np.random.default_rng(train.TRAINING_SEED), base.design
    response, residual_percent = fit_response(pairs, base.response)
    if not SIGMA_RANGE_MM[0] <= response.sigma_mm <= 1.5 * base.response.sigma_mm or residual_percent > 2:
        raise InputError(
            f"the pairs do not look like this chamber against a reference: the fitted blur is "
            f"{response.sigma_mm:.1f} mm and leaves {residual_percent:.1f}% unexplained"
        )
    parts = [train.examples(case, design, 24, rng) for case in train.simulate([response], linacs, rng)]
    # The more pairs there are, the less the simulation counts: it is there for what they leave open.
    parts = [replace(part, weight=min(2 / len(pairs), 1) * part.weight) for part in parts]
    parts += [
        train.examples(pair.aligned(response), design, 24 * linacs // len(pairs), rng) for pair in pairs
    ]
    network = train.new_network(design)
    network.load_state_dict({name: torch.tensor(value) for name, value in base.bundle.tensors.items()})
    fit(network, TrainingWindows.join(parts), steps, decay=1e-8)
    fingerprint = hashlib.sha256(
        b"".join(p.chamber.signal.tobytes() + p.reference.signal.tobytes() for p in pairs)
    )
    return train.to_model(
        network,
        design,
        base.detector,
        response,
        _ranges(pairs, response),
        name=f"{base.detector} deconvolution, from the clinic's pairs",
        simulated=False,
        data={
            "pairs": len(pairs),
            "simulated_linacs": linacs,
            "seed": train.TRAINING_SEED,
            "sha256": fingerprint.hexdigest(),
        },
        metrics={
            "response_sigma_mm": round(response.sigma_mm, 3),
            "response_rms_percent": round(residual_percent, 3),
        },
    )


def train_clinic(
    base: Model, pairs: Sequence[Pair], linacs: int = 300, steps: int = 30, progress: Progress = silent
) -> Model:
    """Train a model on all the pairs. Its card holds scores from holding out each field size in turn."""
    if len(pairs) > MAX_PAIRS:
        raise InputError(f"more than {MAX_PAIRS} pairs")
    for number, pair in enumerate(pairs, 1):
        if problem := pair.problem():
            raise InputError(f"pair {number} ({pair.chamber.label}): {problem}")
    sizes_mm = sorted({pair.field_mm for pair in pairs})
    if len(sizes_mm) < MIN_FIELD_SIZES:
        raise InputError(f"pairs at {MIN_FIELD_SIZES} field sizes are needed, so that each can be held out")
    folds = [sizes_mm[start::FOLDS] for start in range(min(FOLDS, len(sizes_mm)))]
    scores = []
    for index, held_mm in enumerate(folds):
        progress(index / (len(folds) + 1), f"validating on {', '.join(f'{size:g}' for size in held_mm)} mm")
        model = refine(base, [pair for pair in pairs if pair.field_mm not in held_mm], linacs, steps)
        held = [pair for pair in pairs if pair.field_mm in held_mm]
        scores += evaluate.score_baselines(held, model.response.sigma_mm)
        scores += [evaluate.score("simulated model", pair, sharpen(pair.chamber, base)) for pair in held]
        scores += [evaluate.score(evaluate.NETWORK, pair, sharpen(pair.chamber, model)) for pair in held]
    progress(len(folds) / (len(folds) + 1), "training on all pairs")
    bundle = refine(base, pairs, linacs, steps).bundle
    card = replace(
        bundle.card,
        data=bundle.card.data | {"held_out_fields_mm": folds},
        metrics=bundle.card.metrics
        | {"methods": evaluate.summarise(scores), "fields": evaluate.by_field(scores)},
    )
    return Model.from_bundle(replace(bundle, card=card))


def _ranges(pairs: Sequence[Pair], response: Response) -> ScanRanges:
    """The model's ranges, narrowed to the fields and energies that the pairs could validate."""
    widths_mm, sizes_mm = [pair.metrics[0].width_mm for pair in pairs], [pair.field_mm for pair in pairs]
    energies = [pair.chamber.energy for pair in pairs if pair.chamber.energy] or train.ENERGY
    return replace(
        train.simulated_ranges(response),
        width_mm=(round(0.85 * min(widths_mm), 1), round(1.15 * max(widths_mm), 1)),
        field_mm=(min(sizes_mm), max(sizes_mm)),
        energy=(min(energies), max(energies)),
    )
