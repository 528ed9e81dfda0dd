"""A dose on the grid that it was calculated on."""

from dataclasses import dataclass

import numpy as np

from ml_engine.errors import InputError
from ml_engine.patient.grid import SAME_MM, Grid, linear

MAX_DOSE_GY = 200.0  # above any course, and below any course given in cGy by mistake


@dataclass(frozen=True, eq=False)
class Dose:
    gy: np.ndarray  # float32; NaN where it is unknown
    grid: Grid

    def on(self, grid: Grid) -> np.ndarray:
        """The dose interpolated to another grid, with NaN outside its own."""
        ends_mm = (self.grid.axis_mm(axis)[[0, -1]] + (-SAME_MM, SAME_MM) for axis in range(3))
        box = tuple(slice(*np.searchsorted(grid.axis_mm(n), at).tolist()) for n, at in enumerate(ends_mm))
        dose_gy = np.full(grid.shape, np.nan, np.float32)
        if not dose_gy[box].size:
            raise InputError("the dose lies outside the CT")
        dose_gy[box] = linear(self.gy, self.grid, grid.crop(box))
        return dose_gy
