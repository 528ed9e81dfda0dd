"""Examples as batches of tensors, flipped and cropped for training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ml_engine.gpr.examples import Example
from ml_engine.gpr.inputs import SIZE
from ml_engine.gpr.network import FieldTensors, PassRateNet
from ml_engine.progress import Progress, silent

CROP_PIXELS = 2  # 256 of 260


@dataclass(frozen=True, eq=False)
class FieldBatch:
    examples: Tensor  # their numbers
    owner: Tensor  # for each field, its example's place in the batch
    features: Tensor
    lit: Tensor
    log_mu: Tensor


class Batches:
    """The examples' fields, held on the device that trains and served in batches.

    Frozen blocks give the same features each epoch, so they run once for each field and its mirror image.
    That is most of the arithmetic, and it is what lets a CPU fine-tune; such features cannot be cropped.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        network: PassRateNet,
        frozen_blocks: int,
        progress: Progress = silent,
    ) -> None:
        self.device = network.out.weight.device
        self._network, self._frozen_blocks = network, frozen_blocks
        fields = list(dict.fromkeys(one for example in examples for view in example.views for one in view))
        row = {one: number for number, one in enumerate(fields)}
        self._rows = [[[row[one] for one in view] for view in example.views] for example in examples]
        size = 2 if frozen_blocks and self.device.type == "cpu" else 256
        parts = []
        for start in range(0, len(fields), size):
            progress(start / len(fields), f"preparing field {start + 1} of {len(fields)}")
            part = FieldTensors.of([one.input() for one in fields[start : start + size]], self.device)
            parts.append(
                self._frozen(part) if frozen_blocks else (part.planned, part.error, part.duty, part.log_mu)
            )
        self._columns = [torch.cat(column) for column in zip(*parts, strict=True)]

    @torch.no_grad()
    def _frozen(self, fields: FieldTensors) -> tuple[Tensor, ...]:
        images = fields.images()
        sides = [self._network.eval().begin(side, self._frozen_blocks) for side in (images, images.flip(3))]
        features, lit = (torch.stack(pair, dim=1) for pair in zip(*sides, strict=True))
        return features.half(), lit, fields.log_mu

    def over(
        self, examples: np.ndarray, size: int, rng: np.random.Generator | None = None
    ) -> Iterator[FieldBatch]:
        """Batches of about ``size`` fields. With ``rng`` they are shuffled and varied; without, as planned."""
        order = rng.permutation(examples) if rng else examples
        views = rng.integers(2, size=len(order)) if rng else np.zeros(len(order), int)
        rows = [
            self._rows[example][view] for example, view in zip(order.tolist(), views.tolist(), strict=True)
        ]
        counts = np.array([len(one) for one in rows])
        starts = np.r_[0, np.cumsum(counts)]
        total = int(starts[-1])
        flips = rng.integers(2, size=total) if rng else np.zeros(total, int)
        shifts = rng.integers(-CROP_PIXELS, CROP_PIXELS + 1, (2, total)) if rng else np.zeros((2, total), int)
        # One copy to the device for the whole epoch, so no step waits for it.
        table = np.vstack([np.concatenate(rows), np.repeat(np.arange(len(order)), counts), flips, shifts])
        per_field, numbers = (torch.from_numpy(array).to(self.device) for array in (table, order))
        edges = np.r_[np.unique(starts[:-1] // size, return_index=True)[1], len(order)].tolist()
        for first, last in pairwise(edges):
            index, owner, flip, dy, dx = per_field[:, starts[first] : starts[last]]
            yield FieldBatch(numbers[first:last], owner - first, *self._take(index, flip, dy, dx))

    def _take(self, index: Tensor, flip: Tensor, dy: Tensor, dx: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self._frozen_blocks:
            features, lit, log_mu = self._columns
            chosen = features[index, flip].float().contiguous(memory_format=torch.channels_last)
            return chosen, lit[index, flip], log_mu[index]
        fields, pixels = FieldTensors(*self._columns)[index], torch.arange(SIZE, device=self.device)
        rows = (pixels + dy[:, None]).clamp(0, SIZE - 1)
        columns = (torch.where(flip[:, None] > 0, SIZE - 1 - pixels, pixels) + dx[:, None]).clamp(0, SIZE - 1)
        where = (
            torch.arange(len(index), device=self.device)[:, None, None],
            rows[..., None],
            columns[:, None],
        )
        fields = replace(fields, planned=fields.planned[where], error=fields.error[where])
        return *self._network.begin(fields.images(), 0), fields.log_mu
