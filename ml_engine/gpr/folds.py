"""A network trained once for each fold, and what it predicted for the results it was kept from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ml_engine.criteria import LABELS
from ml_engine.device import best_device
from ml_engine.gpr.batches import Batches
from ml_engine.gpr.examples import Example, fingerprint, rate_table
from ml_engine.gpr.labels import LabelScale
from ml_engine.gpr.network import PassRateNet
from ml_engine.gpr.predict import starter, stored_network
from ml_engine.gpr.recipes import Recipe
from ml_engine.gpr.train import Checkpoint, Losses, fit
from ml_engine.progress import Progress, silent, within

OnCurves = Callable[[list[Losses]], None]


@dataclass(frozen=True, eq=False)
class CrossValidated:
    network: PassRateNet
    scale: LabelScale
    held_out: np.ndarray  # (planned fields, labels): each predicted without its own fold
    curves: list[Losses]  # by fold


def cross_validate(
    examples: Sequence[Example],
    labels: Sequence[str],
    folds: np.ndarray,
    recipe: Recipe,
    *,
    seed: int = 0,
    checkpoints: Path | None = None,
    progress: Progress = silent,
    on_curves: OnCurves | None = None,
    on_saved: Callable[[], None] | None = None,
) -> CrossValidated:
    """Train a network for each fold, numbered from 0. Given the same ``checkpoints``, a stopped run resumes."""
    rates = rate_table(examples, labels)
    key = repr((fingerprint(examples), list(labels), folds.tolist(), recipe, seed))
    first = first_network(recipe, labels, seed)
    batches = Batches(examples, first, recipe.frozen_blocks, within(progress, 0, 0.2))
    fold_of_field = np.repeat(folds, [len(example.planned) for example in examples])
    held_out = np.empty((len(fold_of_field), len(labels)))
    curves: list[Losses] = []
    trained = []
    for fold in range(count := int(folds.max()) + 1):
        network, validation = first_network(recipe, labels, seed + fold), np.flatnonzero(folds == fold)
        start, end = (0.2 + 0.8 * number / count for number in (fold, fold + 1))
        scale, losses = fit(
            network,
            batches,
            rates,
            np.flatnonzero(folds != fold),
            validation,
            recipe,
            seed=seed + fold,
            checkpoint=Checkpoint(checkpoints / f"fold-{fold}.safetensors", key, on_saved)
            if checkpoints
            else None,
            progress=within(progress, start, end, f"fold {fold + 1} of {count}, "),
            on_epoch=(lambda so_far: on_curves([*curves, so_far])) if on_curves else None,
        )
        with torch.no_grad():
            values = [
                network.finish(batch.features, batch.lit, batch.log_mu, recipe.frozen_blocks)
                for batch in batches.over(validation, recipe.batch)
            ]
        held_out[fold_of_field == fold] = scale.decode(torch.cat(values).cpu().numpy())
        curves.append(losses)
        trained.append((network.arrays(), scale))

    arrays, scale = trained[int(np.argmin([losses[-1][1] for losses in curves]))]
    if recipe.width is None:
        # Networks tuned from one start stay close enough for their weights to be averaged, which uses every
        # result and costs no more to run than one of them. Those trained from scratch do not: the best is kept.
        arrays = {name: np.mean([one[name] for one, _ in trained], axis=0) for name in arrays}
    return CrossValidated(first.load_arrays(arrays).eval(), scale, held_out, curves)


def first_network(recipe: Recipe, labels: Sequence[str], seed: int) -> PassRateNet:
    """Where training starts: a new network, or the starter's."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        if recipe.width:
            return PassRateNet(recipe.width, len(labels), recipe.use_mu).to(best_device())
        source, _ = stored_network(starter())
        arrays, kept = source.arrays(), [LABELS.index(label) for label in labels]
        arrays["out.weight"], arrays["out.bias"] = arrays["out.weight"][kept], arrays["out.bias"][kept]
        arrays["out.weight"][:, -1] = 0  # the starter never saw MU
        return PassRateNet(source.width, len(labels), recipe.use_mu).load_arrays(arrays).to(best_device())
