"""Simulated treatment targets, as a beam sees them."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

PTV_MARGIN_MM = 5.0


@dataclass(frozen=True, eq=False)
class Target:
    """Overlapping ellipsoids, and organs beside them to spare. Axes: lateral, long, vertical."""

    centres_mm: np.ndarray  # (lobes, 3)
    radii_mm: np.ndarray  # (lobes, 3)
    organs_mm: np.ndarray  # (organs, 4): centre and radius

    @classmethod
    def random(cls, rng: np.random.Generator, size_mm: float) -> "Target":
        lobes = int(rng.integers(2, 6))
        shape = np.array([rng.uniform(0.6, 1), 1, rng.uniform(0.5, 0.9)])
        shape = size_mm / 2 * (shape if rng.random() < 0.7 else rng.permutation(shape))
        radii = shape * rng.uniform(0.45, 0.85, (lobes, 3))
        centres = (shape - radii) * rng.uniform(-1, 1, (lobes, 3))
        centres += rng.normal(0, 0.06 * size_mm + 2, 3).clip(-25, 25)
        count = int(rng.integers(1, 4))
        organs = np.column_stack(
            [shape * rng.uniform(-0.9, 0.9, (count, 3)), size_mm * rng.uniform(0.06, 0.2, count)]
        )
        return cls(centres, radii, organs)

    def outline(
        self, gantry_deg: np.ndarray, collimator_deg: float, y_mm: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The left and right edge for each angle and row; NaN where a row misses the target."""
        view = _view(gantry_deg, collimator_deg)
        centre = np.einsum("aij,lj->ali", view, self.centres_mm)
        # An ellipsoid's shadow is the ellipse with this matrix of second moments.
        shadow = np.einsum("aij,lj,akj->alik", view, (self.radii_mm + PTV_MARGIN_MM) ** 2, view)
        xx, xy, yy = (shadow[..., i, k, None] for i, k in ((0, 0), (0, 1), (1, 1)))
        dy = y_mm - centre[..., 1, None]
        inside = 1 - dy**2 / yy
        half = np.sqrt(np.where(inside > 0, inside * (xx - xy**2 / yy), np.nan))
        middle = centre[..., 0, None] + dy * xy / yy
        return np.fmin.reduce(middle - half, axis=1), np.fmax.reduce(middle + half, axis=1)

    def sparing(
        self, gantry_deg: float, collimator_deg: float, x_mm: np.ndarray, y_mm: np.ndarray
    ) -> np.ndarray:
        """How much of an organ lies on the ray through each row and x, from 0 to 1."""
        centres = self.organs_mm[:, :3] @ _view(np.array([gantry_deg]), collimator_deg)[0].T
        shade = np.zeros((len(y_mm), len(x_mm)))
        for (x, y), radius in zip(centres, self.organs_mm[:, 3], strict=True):
            distance = ((x_mm - x) / radius) ** 2 + ((y_mm[:, None] - y) / (2.5 * radius)) ** 2
            shade = np.maximum(shade, np.exp(-(distance**2)))
        return shade


def smooth_noise(rng: np.random.Generator, shape: tuple[int, int], sigma: tuple[float, float]) -> np.ndarray:
    """Unit-variance noise that is correlated over ``sigma`` samples along each axis."""
    noise = gaussian_filter(rng.standard_normal(shape), sigma, mode="wrap")
    return (noise - noise.mean()) / noise.std()


def _view(gantry_deg: np.ndarray, collimator_deg: float) -> np.ndarray:
    """(angles, 2, 3): from room axes to the collimator's x and y."""
    gantry, turn = np.radians(gantry_deg), np.radians(collimator_deg)
    view = np.zeros((len(gantry), 2, 3))
    view[:, 0, 0], view[:, 0, 2], view[:, 1, 1] = np.cos(gantry), -np.sin(gantry), 1
    return np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) @ view
