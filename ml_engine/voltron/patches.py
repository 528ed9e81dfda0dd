"""Training patches, drawn and augmented on the device that trains.

A sample is one plan as a (15, z, y, x) tensor: the inputs, the reference dose as a share of the prescription,
and the support.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ml_engine.patient.grid import linear
from ml_engine.planning.case import PlanningCase, ReferencePlan
from ml_engine.voltron.geometry import MAX_BEAMS
from ml_engine.voltron.inputs import CHANNELS, CT, FIRST_SLOT, TARGETS, Inputs
from ml_engine.voltron.presets import Preset

DOSE, SUPPORT = CHANNELS, CHANNELS + 1
TARGET_SHARE = 0.7  # of patches are centred in a target, and the rest anywhere in the patient
JITTER_VOXELS = 8
MAX_TURN_DEG = 15.0
MAX_STRETCH = 0.1
CT_NOISE = CT_SHIFT = 0.005  # 20 HU
CENTRES_KEPT = 2000
MIRRORED_SLOTS = [FIRST_SLOT + -slot % MAX_BEAMS for slot in range(MAX_BEAMS)]


def make_sample(inputs: Inputs, case: PlanningCase, plan: ReferencePlan) -> np.ndarray:
    dose = linear(plan.dose_gy, case.grid, inputs.grid) / case.prescription_gy
    return np.concatenate([inputs.channels, dose[None], inputs.support[None]], dtype=np.float16)


class Patches:
    def __init__(self, samples: list[np.ndarray], preset: Preset, device: torch.device) -> None:
        self.preset, self.device = preset, device
        self.centres = [(_some_voxels(each[TARGETS] > 0), _some_voxels(each[CT] > 0.05)) for each in samples]
        fits = (
            device.type == "cuda" and 3 * sum(each.nbytes for each in samples) < torch.cuda.mem_get_info()[0]
        )
        self.samples = [torch.from_numpy(each).to(device if fits else "cpu") for each in samples]

    def draw(self, count: int, rng: np.random.Generator) -> Tensor:
        noise = torch.Generator(self.device).manual_seed(int(rng.integers(2**31)))
        return torch.stack([self._patch(rng, noise) for _ in range(count)])

    def _patch(self, rng: np.random.Generator, noise: torch.Generator) -> Tensor:
        number = rng.integers(len(self.samples))
        choices = self.centres[number][int(rng.random() > TARGET_SHARE)]
        centre = rng.choice(choices) + rng.integers(-JITTER_VOXELS, JITTER_VOXELS + 1, 3)
        patch = _cut(self.samples[number], centre, self.preset.patch).to(self.device).float()

        # The default's slots stand for directions, which a left-right flip swaps and a front-back flip has not.
        flipped = [axis for axis in ((1, 3) if self.preset.residual else (1, 2, 3)) if rng.random() < 0.5]
        patch = patch.flip(flipped)
        if self.preset.residual and 3 in flipped:
            patch[FIRST_SLOT:CHANNELS] = torch.stack([patch[slot] for slot in MIRRORED_SLOTS])
        if rng.random() < 0.3:
            patch = _warped(patch, rng)
        ct = patch[CT]
        inside = ct > 0
        if rng.random() < 0.15:
            ct = _smoothed(ct, rng.uniform(0.5, 1.0))
        if rng.random() < 0.15:
            ct = ct + CT_NOISE * torch.randn(ct.shape, generator=noise, device=self.device)
        if rng.random() < 0.15:
            ct = ct + rng.uniform(-CT_SHIFT, CT_SHIFT)
        patch[CT] = ct * inside
        return patch


def _some_voxels(mask: np.ndarray) -> np.ndarray:
    voxels = np.argwhere(mask) if mask.any() else np.array([mask.shape]) // 2
    return voxels[:: len(voxels) // CENTRES_KEPT + 1].copy()


def _cut(sample: Tensor, centre: np.ndarray, size: int) -> Tensor:
    """A cube about the centre, moved inside the volume where it fits and padded with zeros where not."""
    spare = np.array(sample.shape[1:]) - size
    starts = np.clip(centre - size // 2, np.minimum(spare, 0), np.maximum(spare, 0))
    z, y, x = (slice(max(start, 0), start + size) for start in starts)
    part = sample[:, z, y, x]
    before = np.maximum(-starts, 0)
    padding = np.column_stack([before, size - before - part.shape[1:]])[::-1]
    return functional.pad(part, padding.ravel().tolist())


def _warped(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """Turned about the patient's long axis and stretched."""
    turn = np.radians(rng.uniform(-MAX_TURN_DEG, MAX_TURN_DEG))
    cos, sin = np.cos(turn), np.sin(turn)
    matrix = np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0]])
    matrix *= 1 + rng.uniform(-MAX_STRETCH, MAX_STRETCH, (3, 1))
    where = functional.affine_grid(patch.new_tensor(matrix)[None], [1, *patch.shape], align_corners=False)
    return functional.grid_sample(patch[None], where, align_corners=False)[0]


def _smoothed(volume: Tensor, sigma_voxels: float) -> Tensor:
    side = float(np.exp(-0.5 / sigma_voxels**2))
    for axis in range(3):
        volume = (volume + side * (volume.roll(1, axis) + volume.roll(-1, axis))) / (1 + 2 * side)
    return volume
