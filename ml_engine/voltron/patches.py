"""Training patches, drawn and varied on the device that trains. The default's often hold the whole patient.

A sample is one plan as a (channel, z, y, x) tensor: the inputs, the reference dose as a share of the
prescription, and the support.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ml_engine.patient.grid import linear
from ml_engine.planning.case import PlanningCase, ReferencePlan
from ml_engine.voltron.inputs import CT, PATIENT, PIXEL_SIZE, SLICE_SIZE, TARGETS, Inputs
from ml_engine.voltron.presets import Preset
from ml_engine.voltron.shipped import SLOTS
from ml_engine.voltron.slots import FIRST_SLOT

DOSE, SUPPORT = -2, -1
TARGET_SHARE = 0.7  # of patches are centred in a target, and the rest anywhere in the patient
JITTER_VOXELS = 8
WARPED_SHARE, PAPER_WARPED_SHARE = 0.7, 0.3
MAX_TURN_DEG = 8.0
MAX_STRETCH = 0.1
CT_NOISE = CT_SHIFT = 0.005
CENTRES_KEPT = 2000
MIRRORED_SLOTS = [FIRST_SLOT + -slot % SLOTS for slot in range(SLOTS)]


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
        numbers, size = rng.integers(len(self.samples), size=count), np.full(3, self.preset.patch)
        if not self.preset.slots:  # no larger than the patients need
            needed = np.minimum(np.max([self.samples[n].shape[1:] for n in numbers], axis=0), size)
            size = needed + -needed % self.preset.size_multiple
        return torch.stack([self._patch(number, size, rng, noise) for number in numbers])

    def _patch(
        self, number: int, size: np.ndarray, rng: np.random.Generator, noise: torch.Generator
    ) -> Tensor:
        preset, choices = self.preset, self.centres[number][int(rng.random() > TARGET_SHARE)]
        centre = rng.choice(choices) + rng.integers(-JITTER_VOXELS, JITTER_VOXELS + 1, 3)
        patch = _cut(self.samples[number], centre, size).to(self.device).float()

        # A quick plan's beams stand for directions, which a left-right flip swaps and a front-back flip has not.
        flipped = [axis for axis in ((1, 3) if preset.residual else (1, 2, 3)) if rng.random() < 0.5]
        patch = patch.flip(flipped)
        if preset.residual and preset.slots and 3 in flipped:
            patch[FIRST_SLOT:DOSE] = torch.stack([patch[slot] for slot in MIRRORED_SLOTS])
        if rng.random() < (PAPER_WARPED_SHARE if preset.slots else WARPED_SHARE):
            along, across = 1 + rng.uniform(-MAX_STRETCH, MAX_STRETCH, 2)
            patch = _warped(patch, rng.uniform(-MAX_TURN_DEG, MAX_TURN_DEG), along, across)
            if not preset.slots:
                patch[SLICE_SIZE] += np.log(along) * patch[PATIENT]
                patch[PIXEL_SIZE] += np.log(across) * patch[PATIENT]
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


def _cut(sample: Tensor, centre: np.ndarray, size: np.ndarray) -> Tensor:
    """A box about the centre, moved inside the volume where it fits and padded with zeros where not."""
    spare = np.array(sample.shape[1:]) - size
    starts = np.clip(centre - size // 2, np.minimum(spare, 0), np.maximum(spare, 0))
    z, y, x = (slice(max(start, 0), stop) for start, stop in zip(starts, starts + size, strict=True))
    part = sample[:, z, y, x]
    before = np.maximum(-starts, 0)
    padding = np.column_stack([before, size - before - part.shape[1:]])[::-1]
    return functional.pad(part, padding.ravel().tolist())


def _warped(patch: Tensor, turn_deg: float, along: float, across: float) -> Tensor:
    """Turned about the patient's long axis, with voxels that are so many times as long."""
    cos, sin = across * np.cos(np.radians(turn_deg)), across * np.sin(np.radians(turn_deg))
    aspect = patch.shape[2] / patch.shape[3]
    matrix = [[cos, -sin * aspect, 0, 0], [sin / aspect, cos, 0, 0], [0, 0, along, 0]]
    where = functional.affine_grid(patch.new_tensor([matrix]), [1, *patch.shape], align_corners=False)
    # Interpolation would blur the masks, which are sharp in every real patient.
    return functional.grid_sample(patch[None], where, "nearest", align_corners=False)[0]


def _smoothed(volume: Tensor, sigma_voxels: float) -> Tensor:
    side = float(np.exp(-0.5 / sigma_voxels**2))
    for axis in range(3):
        volume = (volume + side * (volume.roll(1, axis) + volume.roll(-1, axis))) / (1 + 2 * side)
    return volume
