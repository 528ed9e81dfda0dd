"""Fluence: the MU that passed each point of the isocentre plane, in the collimator's frame.

Each opening is a rectangle, so it is entered in a difference array by its edges alone, each shared between
the two pixels it lies between. One running sum then gives every pixel its exact share of the area.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from ml_engine.delivery.apertures import strips
from ml_engine.delivery.model import Delivery
from ml_engine.errors import InputError

FULL_FIELD_MM = 400.0
MAX_FLUENCE_PIXELS = 8192**2


@dataclass(frozen=True)
class FluenceGrid:
    """Square pixels. Rows run along +y and columns along +x, from the corner at (left, bottom)."""

    left_mm: float
    bottom_mm: float
    pixel_mm: float
    rows: int
    columns: int

    @classmethod
    def centred(cls, extent_mm: float = FULL_FIELD_MM, pixel_mm: float = 1.0) -> "FluenceGrid":
        """A square grid about the beam's axis."""
        if not (pixel_mm > 0 and 0 < extent_mm / pixel_mm <= math.sqrt(MAX_FLUENCE_PIXELS)):
            raise InputError(
                f"a fluence map must be between 1 and {math.isqrt(MAX_FLUENCE_PIXELS)} pixels wide"
            )
        count = math.ceil(extent_mm / pixel_mm - 1e-9)
        return cls(-count * pixel_mm / 2, -count * pixel_mm / 2, pixel_mm, count, count)

    @classmethod
    def around(cls, *deliveries: Delivery, pixel_mm: float = 1.0, margin_mm: float = 5.0) -> "FluenceGrid":
        """The pixels that these deliveries' jaws and leaves could light, plus a margin."""
        boxes = np.clip([_reach(delivery) for delivery in deliveries], -300, 300)
        left, bottom = np.floor((boxes[:, ::2].min(0) - margin_mm) / pixel_mm).astype(int).tolist()
        right, top = np.ceil((boxes[:, 1::2].max(0) + margin_mm) / pixel_mm).astype(int).tolist()
        return cls(left * pixel_mm, bottom * pixel_mm, pixel_mm, max(top - bottom, 1), max(right - left, 1))

    def finer(self, times: int) -> "FluenceGrid":
        return FluenceGrid(
            self.left_mm, self.bottom_mm, self.pixel_mm / times, self.rows * times, self.columns * times
        )

    @property
    def x_mm(self) -> np.ndarray:
        """The centre of each column."""
        return self.left_mm + (np.arange(self.columns) + 0.5) * self.pixel_mm

    @property
    def y_mm(self) -> np.ndarray:
        return self.bottom_mm + (np.arange(self.rows) + 0.5) * self.pixel_mm


def _reach(delivery: Delivery) -> tuple[float, float, float, float]:
    x1, x2, y1, y2 = delivery.jaws_mm.T
    left, right = x1.min(), x2.max()
    for layer in delivery.layers:
        left, right = max(left, layer.x1_mm.min()), min(right, layer.x2_mm.max())
    return left, right, y1.min(), y2.max()


@dataclass(frozen=True, eq=False)
class Fluence:
    values: np.ndarray  # (rows, columns), in MU, without transmission
    grid: FluenceGrid

    def on(self, grid: FluenceGrid) -> np.ndarray:
        """Its mean over each pixel of another grid."""
        own = self.grid

        def shares(wanted_mm: np.ndarray, own_mm: np.ndarray) -> np.ndarray:
            overlap_mm = (grid.pixel_mm + own.pixel_mm) / 2 - abs(wanted_mm[:, None] - own_mm)
            return overlap_mm.clip(0, min(grid.pixel_mm, own.pixel_mm)) / grid.pixel_mm

        return shares(grid.y_mm, own.y_mm) @ self.values @ shares(grid.x_mm, own.x_mm).T

    @property
    def mu_mm2(self) -> float:
        """The open area summed over MU."""
        return float(self.values.sum()) * self.grid.pixel_mm**2


def fluence(
    delivery: Delivery,
    pixel_mm: float = 1.0,
    *,
    extent_mm: float = FULL_FIELD_MM,
    grid: FluenceGrid | None = None,
) -> Fluence:
    """The fluence on ``grid``, or on a square ``extent_mm`` wide about the axis, the same for any beam."""
    grid = grid or FluenceGrid.centred(extent_mm, pixel_mm)
    s = strips(delivery)
    values = np.zeros((grid.rows + 2, grid.columns + 2))
    _integrate(
        np.require(delivery.mu, float, ["C", "W"]),
        np.require(delivery.jaws_mm, float, ["C", "W"]),
        *s.a,
        *s.b,
        s.two_layers,
        (s.edges_mm - grid.bottom_mm) / grid.pixel_mm,
        float(grid.left_mm),
        float(grid.bottom_mm),
        1 / grid.pixel_mm,
        values,
    )
    return Fluence(np.ascontiguousarray(values[:-2, :-2]), grid)


@njit(cache=True, nogil=True, inline="always")
def _clip(value: float, high: float) -> float:
    """Within 0 and ``high``; NaN becomes 0, so that no value can index outside an array."""
    return (value if value < high else high) if value > 0 else 0.0


@njit(cache=True, nogil=True, inline="always")
def _add_run(steps: np.ndarray, row: int, left: float, right: float, mu: float) -> None:
    i, j = int(left), int(right)
    steps[row, i] += mu * (i + 1 - left)
    steps[row, i + 1] += mu * (left - i)
    steps[row, j] -= mu * (j + 1 - right)
    steps[row, j + 1] -= mu * (right - j)


@njit(cache=True, nogil=True)
def _add_box(steps: np.ndarray, left: float, right: float, bottom: float, top: float, mu: float) -> None:
    i, j = int(bottom), int(top)
    for row, share in ((i, i + 1 - bottom), (i + 1, bottom - i), (j, top - j - 1), (j + 1, j - top)):
        _add_run(steps, row, left, right, mu * share)


@njit(cache=True, nogil=True)
def _integrate(
    mu: np.ndarray,
    jaws_mm: np.ndarray,
    a1: np.ndarray,
    a2: np.ndarray,
    a_pair: np.ndarray,
    b1: np.ndarray,
    b2: np.ndarray,
    b_pair: np.ndarray,
    two_layers: bool,
    edges: np.ndarray,
    left_mm: float,
    bottom_mm: float,
    per_mm: float,
    out: np.ndarray,
) -> None:
    rows, columns = out.shape[0] - 2.0, out.shape[1] - 2.0
    count = len(edges) - 1
    # Strips that no Y jaw cuts have differences along x only, and are spread over their rows at the end.
    whole = np.zeros((max(count, 0), out.shape[1]))
    for t in range(len(mu) - 1):
        step_mu = mu[t + 1] - mu[t]
        if not step_mu > 0:
            continue
        # Motion is followed in steps of at most a pixel: finer where much MU is at stake, and never so
        # fine that the cost outgrows the number of samples.
        share = step_mu / (mu[-1] - mu[0])
        per_move, most = per_mm * (1 + 30 * share), 2 + 8000 * _clip(share, 1.0)
        x1, dx1 = jaws_mm[t, 0], jaws_mm[t + 1, 0] - jaws_mm[t, 0]
        x2, dx2 = jaws_mm[t, 1], jaws_mm[t + 1, 1] - jaws_mm[t, 1]
        y1, dy1 = (jaws_mm[t, 2] - bottom_mm) * per_mm, (jaws_mm[t + 1, 2] - jaws_mm[t, 2]) * per_mm
        y2, dy2 = (jaws_mm[t, 3] - bottom_mm) * per_mm, (jaws_mm[t + 1, 3] - jaws_mm[t, 3]) * per_mm
        lowest, low = min(y1, y1 + dy1), max(y1, y1 + dy1)
        high, highest = min(y2, y2 + dy2), max(y2, y2 + dy2)
        for s in range(count):
            if edges[s + 1] <= lowest or edges[s] >= highest:
                continue
            p = a_pair[s]
            l1, r1 = a1[t, p], a2[t, p]
            dl1, dr1 = a1[t + 1, p] - l1, a2[t + 1, p] - r1
            if r1 <= l1 and r1 + dr1 <= l1 + dl1:
                continue
            move = max(abs(dx1), abs(dx2), abs(dl1), abs(dr1))
            l2, r2, dl2, dr2 = l1, r1, dl1, dr1
            if two_layers:
                p = b_pair[s]
                l2, r2 = b1[t, p], b2[t, p]
                dl2, dr2 = b1[t + 1, p] - l2, b2[t + 1, p] - r2
                move = max(move, abs(dl2), abs(dr2))
            cut = edges[s] < low or edges[s + 1] > high
            if cut:
                move = max(move, abs(dy1) / per_mm, abs(dy2) / per_mm)
            steps = 1 + int(_clip(move * per_move, most))
            each = 1.0 if steps == 1 else 1 / steps
            for k in range(steps):
                f = (k + 0.5) * each
                left = _clip((max(x1 + dx1 * f, l1 + dl1 * f, l2 + dl2 * f) - left_mm) * per_mm, columns)
                right = _clip((min(x2 + dx2 * f, r1 + dr1 * f, r2 + dr2 * f) - left_mm) * per_mm, columns)
                if right <= left:
                    continue
                if not cut:
                    _add_run(whole, s, left, right, step_mu * each)
                    continue
                bottom = _clip(max(edges[s], y1 + dy1 * f), rows)
                top = _clip(min(edges[s + 1], y2 + dy2 * f), rows)
                if top > bottom:
                    _add_box(out, left, right, bottom, top, step_mu * each)
    for s in range(count):
        for edge, sign in ((_clip(edges[s], rows), 1.0), (_clip(edges[s + 1], rows), -1.0)):
            i = int(edge)
            for column in range(out.shape[1]):
                out[i, column] += sign * (i + 1 - edge) * whole[s, column]
                out[i + 1, column] += sign * (edge - i) * whole[s, column]
    dust = 1e-10 * (mu[-1] - mu[0])  # what rounding leaves of a sum that should be 0
    running = np.zeros(out.shape[1])
    for row in range(out.shape[0]):
        total = 0.0
        for column in range(out.shape[1]):
            total += out[row, column]
            running[column] += total
            out[row, column] = running[column] if running[column] > dust else 0.0
