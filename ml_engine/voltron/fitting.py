"""The training loop: cosine annealing with a warm restart, on MSE + L1."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ml_engine.device import has_bfloat16
from ml_engine.errors import InputError
from ml_engine.progress import Progress
from ml_engine.voltron.networks import Voltron
from ml_engine.voltron.optimisers import Optimisers
from ml_engine.voltron.patches import DOSE, SUPPORT, Patches

CHECKPOINT_EVERY_S = 60.0
WARM_UP_STEPS = 30
LOSS_CURVE_POINTS = 40
PAPER_PATCHES_PER_PLAN = 16 * 40  # per epoch, times epochs


@dataclass(frozen=True)
class DoseRecipe:
    steps: int = 300
    batch: int = 1
    learning_rate: float = 1e-3
    seed: int = 42

    def __post_init__(self) -> None:
        if not (self.steps >= 1 and self.batch >= 1 and 0 < self.learning_rate < 1):
            raise InputError(
                "training needs a step and a patch at least, and a learning rate between 0 and 1"
            )

    def rate_at(self, step: int) -> float:
        """The learning rate: two cosine cycles, the second twice as long, so that the last step is the gentlest."""
        first = self.steps / 3
        done = step / first if step < first else (step - first) / (2 * first)
        return self.learning_rate * min((step + 1) / WARM_UP_STEPS, 1) * (1 + math.cos(math.pi * done)) / 2


def loss_of(dose: Tensor, batch: Tensor) -> Tensor:
    """Each patch counts alike, however much of it is patient."""
    weight, error = batch[:, SUPPORT], dose[:, 0] - batch[:, DOSE]
    totals = ((error.square() + error.abs()) * weight).sum((1, 2, 3))
    return (totals / weight.sum((1, 2, 3)).clamp(min=1)).mean()


def fit(
    networks: Voltron, samples: list[np.ndarray], recipe: DoseRecipe, checkpoint: Path, progress: Progress
) -> dict[str, list[float]]:
    """Train in place, each network on its own loss, and return their loss curves.

    A step's patches depend only on its number, so a resumed run is the run that would have been.
    """
    device = next(networks.parameters()).device
    patches = Patches(samples, networks.preset, device)
    optimiser = Optimisers(networks)
    losses = torch.zeros(recipe.steps, len(networks), device=device)
    first = _restore(checkpoint, networks, optimiser, losses) if checkpoint.exists() else 0
    saved_s = time.monotonic()
    for step in range(first, recipe.steps):
        try:
            progress(step / recipe.steps, f"training step {step + 1} of {recipe.steps}")
        except BaseException:  # cancelled between two steps, so nothing need be lost
            _save(checkpoint, networks, optimiser, losses[:step])
            raise
        batch = patches.draw(recipe.batch, np.random.default_rng([recipe.seed, step]))
        doses = networks.doses(batch[:, :DOSE], has_bfloat16(device))
        for number, (network, dose) in enumerate(zip(networks.values(), doses, strict=True)):
            loss = loss_of(dose, batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            losses[step, number] = loss.detach()
        optimiser.step(recipe.rate_at(step))
        if time.monotonic() - saved_s > CHECKPOINT_EVERY_S or step + 1 == recipe.steps:
            _save(checkpoint, networks, optimiser, losses[: step + 1])
            saved_s = time.monotonic()
    spans = losses.tensor_split(min(LOSS_CURVE_POINTS, recipe.steps))
    return {name: [round(float(span[:, n].mean()), 5) for span in spans] for n, name in enumerate(networks)}


def _save(path: Path, networks: Voltron, optimiser: Optimisers, losses: Tensor) -> None:
    if not losses.isfinite().all():
        raise InputError("training diverged: try a lower learning rate")
    tensors = {"losses": losses, **networks.state_dict(), **optimiser.state()}
    partial = path.with_suffix(".partial")
    safetensors.torch.save_file({key: value.cpu().contiguous() for key, value in tensors.items()}, partial)
    partial.replace(path)


def _restore(path: Path, networks: Voltron, optimiser: Optimisers, losses: Tensor) -> int:
    tensors = safetensors.torch.load_file(path)
    done = len(tensors["losses"])
    losses[:done] = tensors["losses"]
    networks.load_state_dict({name: tensors[name] for name, _ in networks.named_parameters()})
    optimiser.restore(tensors)
    return done
