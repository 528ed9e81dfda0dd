"""How much of each voxel of any grid a structure fills."""

import numpy as np

from ml_engine.patient.anatomy import Region
from ml_engine.patient.grid import Box, Grid, averaged, overlaps


def extent_mm(region: Region, own: Grid) -> np.ndarray:
    """(start or end, z y x) of the box around a region whose mask lies on ``own``."""
    if contours := region.contours:
        corners_mm = contours.edges[:, 1:3]
        ends_mm = corners_mm.min(axis=0), corners_mm.max(axis=0)
        return np.column_stack([(contours.slabs_mm.min(), contours.slabs_mm.max()), ends_mm])
    corners = np.array([region.corner, np.add(region.corner, region.inside.shape)]) - 0.5
    return corners * own.spacing_mm + own.origin_mm


def box_around(ends_mm: np.ndarray, grid: Grid) -> Box:
    """The voxels that reach into an extent. The box is empty if none does."""
    first, last = (ends_mm - grid.origin_mm) / grid.spacing_mm
    starts, stops = (
        np.clip(at, 0, grid.shape).astype(int) for at in (np.floor(first + 0.5), np.ceil(last + 0.5))
    )
    return tuple(map(slice, starts.tolist(), stops.tolist()))


def occupancy(region: Region, own: Grid, grid: Grid, fineness: int = 3) -> np.ndarray:
    """The share of each voxel that is inside. Contours are tried at ``fineness`` points each way in a voxel."""
    if not (contours := region.contours):
        return averaged(region.inside, own.crop(region.box), grid)
    steps = (np.arange(fineness) + 0.5) / fineness - 0.5
    y_mm, x_mm = ((grid.axis_mm(axis)[:, None] + steps * grid.spacing_mm[axis]).ravel() for axis in (1, 2))
    shares = np.zeros(grid.shape, np.float32)
    for plane, along in enumerate(overlaps(contours.slabs_mm, grid, 0).T):
        if (layers := np.flatnonzero(along)).size:
            filled = contours.fill(plane, y_mm, x_mm).view(np.uint8)
            rows = np.add.reduce([filled[start::fineness] for start in range(fineness)])
            area = np.add.reduce([rows[:, start::fineness] for start in range(fineness)]) / fineness**2
            shares[layers] += along[layers, None, None] * area
    return shares.clip(max=1)
