"""Volumes are laid as the patient lies on the couch, so that gantry angles mean the same in every position.

Head first supine, that is DICOM's patient coordinates; otherwise two of the axes are reversed.
"""

import numpy as np

from ml_engine.errors import InputError
from ml_engine.patient.grid import Grid, vector

# What (z, y, x) in patient coordinates is multiplied by, to lie on the couch and back again.
SIGNS = {"HFS": (1, 1, 1), "HFP": (1, -1, -1), "FFS": (-1, 1, -1), "FFP": (-1, -1, 1)}
POSITIONS = {
    "HFS": "head first supine",
    "HFP": "head first prone",
    "FFS": "feet first supine",
    "FFP": "feet first prone",
    "HFDL": "head first decubitus left",
    "HFDR": "head first decubitus right",
    "FFDL": "feet first decubitus left",
    "FFDR": "feet first decubitus right",
}


def signs_of(position: str) -> np.ndarray:
    """The axes' signs between patient and couch coordinates. A position that needs more raises InputError."""
    if position not in SIGNS:
        named = f"{position} ({POSITIONS[position]})" if position in POSITIONS else position or "not stated"
        raise InputError(f"the patient position is {named}; only {', '.join(SIGNS)} are read")
    return np.array(SIGNS[position])


def turned(values: np.ndarray, grid: Grid, position: str) -> tuple[np.ndarray, Grid]:
    """A volume on the couch in patient coordinates, or the reverse. Both grids ascend along every axis."""
    signs = signs_of(position)
    origin_mm = [(sign * grid.axis_mm(axis)).min() for axis, sign in enumerate(signs)]
    flipped = np.flip(values, tuple(np.flatnonzero(signs < 0)))
    return flipped, Grid(grid.shape, grid.spacing_mm, vector(origin_mm))
