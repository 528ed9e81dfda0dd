"""Dose-volume histograms."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ml_engine.patient.contours import Contours
from ml_engine.patient.dose import Dose

BIN_GY = 0.001
NEAR_MAXIMUM_CC = 0.03
MIN_SAMPLES = 200_000
MAX_CC_PER_POINT = 0.004  # so that the near-maximum of a whole body still rests on several
MAX_SAMPLES = 50_000_000
MAX_UNKNOWN_PERCENT = 0.1  # contours and dose grids are rounded, so their edges can differ by a hair


@dataclass(frozen=True, eq=False)
class Dvh:
    """The histogram of a whole structure, overlaps included. Its doses mean nothing unless ``is_known``."""

    volume_cc: float
    doses_gy: np.ndarray  # ascending
    volumes_cc: np.ndarray  # that get each of those doses

    @classmethod
    def of_contours(cls, contours: Contours, dose: Dose) -> "Dvh":
        """The histogram of contours. The dose is sampled throughout each slab, so no voxel counts as uniform."""
        from ml_engine.patient.sampling import sample  # Numba, which the web process does without

        volume_cc, grid = contours.volume_cc, dose.grid
        points = np.clip(volume_cc / MAX_CC_PER_POINT, MIN_SAMPLES, MAX_SAMPLES)
        counts = (contours.strips_cc * points / (volume_cc or 1)).astype(int) + 1
        boxes = (contours.strips_mm - grid.origin_mm) / grid.spacing_mm
        bins = round(float(np.fmax.reduce(dose.gy, axis=None, initial=0)) / BIN_GY) + 1
        voxels = sample(np.ascontiguousarray(dose.gy, np.float32), boxes, counts, BIN_GY, bins)
        used = np.flatnonzero(voxels)
        return cls(volume_cc, used * BIN_GY, voxels[used] * math.prod(grid.spacing_mm) / 1000)

    @classmethod
    def of_mask(cls, mask: np.ndarray, dose: Dose) -> "Dvh":
        """The histogram of a mask on the dose's own grid. Each voxel has its centre's dose."""
        doses_gy, voxel_cc = dose.gy[mask], math.prod(dose.grid.spacing_mm) / 1000
        bins, voxels = np.unique(np.rint(doses_gy[~np.isnan(doses_gy)] / BIN_GY), return_counts=True)
        return cls(len(doses_gy) * voxel_cc, bins.astype(float) * BIN_GY, voxels * voxel_cc)

    @property
    def unknown_percent(self) -> float:
        """The share of the structure that lies where the dose is unknown."""
        return 100 * (1 - float(self.volumes_cc.sum()) / (self.volume_cc or 1))

    @property
    def is_known(self) -> bool:
        return self.unknown_percent <= MAX_UNKNOWN_PERCENT

    @property
    def mean_gy(self) -> float:
        return float(np.average(self.doses_gy, weights=self.volumes_cc))

    @property
    def near_max_gy(self) -> float:
        """D0.03cc. In a structure smaller than that, it is the least dose."""
        return self.dose_gy(100 * NEAR_MAXIMUM_CC / self.volume_cc)

    @cached_property
    def _at_least_percent(self) -> np.ndarray:
        hotter_cc = np.cumsum(self.volumes_cc[::-1])[::-1]
        return np.append(100 * hotter_cc / hotter_cc[0], 0).round(9)

    def dose_gy(self, percent: float) -> float:
        """The least dose to the hottest ``percent`` of the volume: D95% for 95."""
        count = np.count_nonzero(self._at_least_percent[:-1] >= min(percent, 100))
        return round(float(self.doses_gy[count - 1]), 3)

    def volume_percent(self, dose_gy: "np.typing.ArrayLike") -> np.ndarray:
        """The share of the volume that gets at least each dose: V20Gy for 20."""
        return self._at_least_percent[np.searchsorted(self.doses_gy, np.subtract(dose_gy, BIN_GY / 2))]
