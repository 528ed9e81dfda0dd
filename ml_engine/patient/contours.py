"""A structure as it was drawn: closed polygons on axial planes, each plane standing for a slab.

A point is inside when an odd number of its plane's polygons enclose it, so a contour within another is a hole.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ml_engine.errors import InputError

MAX_CROSSINGS = 1_000_000  # of one plane's contours with its rows; a lung has a few thousand
STRIP_MM = 0.25
STRIPS_PER_PLANE = (64, 512)  # at least, and at most


@dataclass(frozen=True, eq=False)
class Contours:
    slabs_mm: np.ndarray  # for each plane, where its slab starts and ends along z
    edges: np.ndarray  # for each side of a polygon, in order of plane: the plane, then y, x to y, x in mm

    @classmethod
    def of(cls, slabs_mm: np.ndarray, planes: Sequence[Sequence[np.ndarray]]) -> "Contours":
        """Build contours from each plane's polygons. A polygon has a row of (y, x) for each corner."""
        edges = [
            np.column_stack([np.full(len(corners), plane), corners, np.roll(corners, -1, axis=0)])
            for plane, polygons in enumerate(planes)
            for corners in polygons
        ]
        return cls(slabs_mm, np.concatenate(edges))

    @cached_property
    def planes(self) -> list[np.ndarray]:
        """The edges of each plane, as rows of y, x, y, x."""
        return np.split(self.edges[:, 1:], np.searchsorted(self.edges[:, 0], range(1, len(self.slabs_mm))))

    @cached_property
    def strips_mm(self) -> np.ndarray:
        """The inside as thin boxes that run along x: (box, start or end, z y x)."""
        strips = []
        for (z0, z1), edges in zip(self.slabs_mm, self.planes, strict=True):
            y_mm = edges[:, 0]
            count = int(np.clip(np.ptp(y_mm) / STRIP_MM, *STRIPS_PER_PLANE))
            # A strip must not straddle an edge along x, where the width jumps.
            jumps_mm = y_mm[y_mm == edges[:, 2]][: STRIPS_PER_PLANE[1]]
            cuts_mm = np.union1d(np.linspace(y_mm.min(), y_mm.max(), count + 1), jumps_mm)
            row, x0, x1 = _spans(edges, (cuts_mm[1:] + cuts_mm[:-1]) / 2)
            strips.append(np.stack(np.broadcast_arrays(z0, cuts_mm[row], x0, z1, cuts_mm[row + 1], x1), 1))
        return np.concatenate(strips).reshape(-1, 2, 3)

    @property
    def strips_cc(self) -> np.ndarray:
        return np.diff(self.strips_mm, axis=1).prod(axis=2).ravel() / 1000

    @property
    def volume_cc(self) -> float:
        return float(self.strips_cc.sum())

    def fill(self, plane: int, y_mm: np.ndarray, x_mm: np.ndarray) -> np.ndarray:
        """Which points of these ascending rows and columns lie inside one plane's contours."""
        row, *ends_mm = _spans(self.planes[plane], y_mm)
        changes = np.zeros((len(y_mm), len(x_mm) + 1), np.uint8)
        np.bitwise_xor.at(changes, (row, np.searchsorted(x_mm, ends_mm)), 1)
        return np.bitwise_xor.accumulate(changes, axis=1)[:, :-1].astype(bool)


def _spans(edges: np.ndarray, rows_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each stretch of the rows that is inside: its row's index, and the x where it starts and ends."""
    y0, x0, y1, x1 = edges.T
    first, stop = np.searchsorted(rows_mm, [np.minimum(y0, y1), np.maximum(y0, y1)])
    counts = stop - first
    if counts.sum() > MAX_CROSSINGS:
        raise InputError("a contour is too intricate")
    edge = np.repeat(np.arange(len(counts)), counts)
    row = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    x_mm = x0[edge] + (rows_mm[row] - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    order = np.lexsort((x_mm, row))
    return row[order[::2]], x_mm[order[::2]], x_mm[order[1::2]]
