"""Fitting one network, with checkpoints that let a stopped run carry on."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from ml_engine.errors import InputError
from ml_engine.gpr.batches import Batches, FieldBatch
from ml_engine.gpr.labels import LabelScale
from ml_engine.gpr.network import PassRateNet
from ml_engine.gpr.recipes import Recipe
from ml_engine.progress import Progress, silent

Losses = list[tuple[float, float]]  # training and validation, for each epoch

CHECKPOINT_INTERVAL_S = 20.0
_WARM_UP = 0.05
_OVERFLOW = 1e3


@dataclass(frozen=True)
class Checkpoint:
    """A file that holds a network part-way through training. ``key`` names the data and the recipe."""

    path: Path
    key: str
    on_saved: Callable[[], None] | None = None  # may raise: this is where stopping loses nothing

    def save(self, network: PassRateNet, optimiser: torch.optim.Optimizer | None, losses: Losses) -> None:
        tensors = dict(network.state_dict())
        for number, state in optimiser.state_dict()["state"].items() if optimiser else ():
            tensors |= {f"adam/{number}/{name}": value for name, value in state.items()}
        tensors = {name: value.contiguous() for name, value in tensors.items()}
        partial = self.path.with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(tensors, partial, {"key": self.key, "losses": json.dumps(losses)})
        partial.replace(self.path)
        if self.on_saved:
            self.on_saved()

    def restore(self, network: PassRateNet, optimiser: torch.optim.Optimizer) -> Losses:
        """Load the saved state, and give its epochs' losses: none if it is missing, damaged or another run's."""
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (FileNotFoundError, safetensors.SafetensorError):
            return []
        if metadata["key"] != self.key:
            return []
        network.load_state_dict({name: tensors.pop(name) for name in network.state_dict()})
        state: dict[int, dict[str, Tensor]] = {}
        weights = optimiser.param_groups[0]["params"]
        for path, value in tensors.items():
            _, number, name = path.split("/")
            # Fused Adam pairs a weight with its moments by address, so their layouts must agree.
            laid_out = torch.empty_like(weights[int(number)]).copy_(value) if value.ndim else value
            state.setdefault(int(number), {})[name] = laid_out
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
        return [tuple(pair) for pair in json.loads(metadata["losses"])]


def fit(
    network: PassRateNet,
    batches: Batches,
    rates: np.ndarray,
    training: np.ndarray,
    validation: np.ndarray,
    recipe: Recipe,
    *,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
    on_epoch: Callable[[Losses], None] | None = None,
) -> tuple[LabelScale, Losses]:
    """Train in place on the examples numbered in ``training``, in mixed precision on CUDA.

    Validation is only watched. Stopping at its best epoch would flatter the very predictions that later
    calibrate the cut-off.
    """
    scale = LabelScale.equalised(rates[training]) if recipe.equalise else LabelScale.root(rates.shape[1])
    targets = torch.from_numpy(scale.encode(rates)).float().to(batches.device)
    cuda = batches.device.type == "cuda"
    network.blocks[: recipe.frozen_blocks].requires_grad_(False)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, recipe.learning_rate, fused=True)
    scaler = torch.amp.GradScaler(enabled=cuda, init_scale=1024)
    losses = checkpoint.restore(network, optimiser) if checkpoint else []
    saved_s = time.monotonic()

    def loss_of(batch: FieldBatch) -> Tensor:
        with torch.autocast("cuda", torch.float16, enabled=cuda):
            values = network.finish(batch.features, batch.lit, batch.log_mu, recipe.frozen_blocks).float()
        return _loss(values, batch.owner, targets[batch.examples], squared=recipe.equalise)

    for epoch in range(len(losses), recipe.epochs):
        # Batches of a clinic's few fields would make the starter's batch-norm statistics worse, not better.
        network.train(recipe.width is not None)
        total, seen = torch.zeros((), device=batches.device), 0
        for batch in batches.over(training, recipe.batch, np.random.default_rng([seed, epoch])):
            done = (epoch + seen / len(training)) / recipe.epochs
            progress(done, f"epoch {epoch + 1} of {recipe.epochs}")
            optimiser.param_groups[0]["lr"] = _learning_rate(recipe, epoch, done)
            optimiser.zero_grad()
            # Searching for the quickest kernels takes seconds, which only the usual batch size repays.
            with torch.backends.cudnn.flags(enabled=True, benchmark=len(batch.owner) == recipe.batch):
                scaler.scale(loss := loss_of(batch)).backward()
            scaler.step(optimiser)
            scaler.update()
            total, seen = total + loss.detach() * len(batch.examples), seen + len(batch.examples)
        network.eval()
        with torch.no_grad():
            parts = [loss_of(one) * len(one.examples) for one in batches.over(validation, recipe.batch)]
        # While its batch-norm statistics are still settling, a network can overflow half precision.
        watched = (torch.stack(parts).sum() / len(validation)).nan_to_num(_OVERFLOW, _OVERFLOW)
        losses.append((float(total) / seen, float(watched)))
        if not math.isfinite(losses[-1][0]):
            raise InputError("training diverged: the loss is no longer a number")
        if on_epoch:
            on_epoch(losses)
        finished = epoch + 1 == recipe.epochs
        if checkpoint and (finished or time.monotonic() - saved_s >= CHECKPOINT_INTERVAL_S):
            checkpoint.save(network, None if finished else optimiser, losses)
            saved_s = time.monotonic()
    network.eval()
    return scale, losses


def _learning_rate(recipe: Recipe, epoch: int, done: float) -> float:
    if recipe.decay:
        return recipe.learning_rate * recipe.decay**epoch
    return recipe.learning_rate * min(0.05 + done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2


def _loss(values: Tensor, owner: Tensor, targets: Tensor, squared: bool) -> Tensor:
    """The mean loss, taking each example's worst field. Rates that were not measured count for nothing."""
    if len(values) > len(targets):
        where = owner[:, None].expand_as(values)
        values = torch.zeros_like(targets).scatter_reduce(0, where, values, "amin", include_self=False)
    known = ~targets.isnan()
    error = (values - targets.nan_to_num()) * known
    each = error.square() if squared else functional.huber_loss(error, 0 * error.detach(), "none", 0.2) / 0.2
    return each.sum() / known.sum().clamp(min=1)
