"""The dose of one 5 mm beamlet in water, after Bortfeld's decomposition of a pencil beam.

Three components each have a depth curve and a lateral kernel. A kernel is a share of the primary profile
(the beamlet blurred by the source) plus Gaussians of scatter. Lateral distances are at the isocentre plane.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.special import ndtr

from ml_engine.errors import InputError
from ml_engine.patient.grid import Grid
from ml_engine.voltron.geometry import SOURCE_DISTANCE_MM

BEAMLET_MM = 5.0
COMPONENTS = 3
REACH = 10  # beamlets: scatter is followed for 50 mm
SCATTER_SIGMAS_MM = (4.0, 7.0, 13.0, 25.0, 60.0)


@dataclass(frozen=True)
class BeamModel:
    attenuation_per_mm: float
    build_up_per_mm: list[float]  # per component
    penumbra_sigma_mm: float
    offset_mm: list[float]  # of the beam from its axis: across the patient, then along
    weights: list[list[float]]  # per component: the primary profile, then each Gaussian

    def depth_curves(self, depth_mm: np.ndarray) -> np.ndarray:
        """Each component's depth dose, with one column for each."""
        mu, beta = self.attenuation_per_mm, np.array(self.build_up_per_mm)
        depth_mm = depth_mm[..., None]
        return beta / (beta - mu) * (np.exp(-mu * depth_mm) - np.exp(-beta * depth_mm))

    def profile(self, distance_mm: np.ndarray) -> np.ndarray:
        """A beamlet's primary profile at these distances from its centre."""
        half, sigma = BEAMLET_MM / 2, self.penumbra_sigma_mm
        return ndtr((distance_mm + half) / sigma) - ndtr((distance_mm - half) / sigma)

    def scatter_table(self) -> np.ndarray:
        """Each component's scatter at whole beamlet steps from a beamlet: (row, column, component)."""
        return (_gaussians() @ np.array(self.weights)[:, 1:].T).astype(np.float32)


def _gaussians() -> np.ndarray:
    steps_mm = BEAMLET_MM * np.arange(-REACH, REACH + 1)
    radius_mm = np.hypot(steps_mm[:, None], steps_mm)[..., None]
    inside = np.clip((REACH * BEAMLET_MM - radius_mm) / BEAMLET_MM + 0.5, 0, 1)
    return inside * np.exp(-0.5 * (radius_mm / SCATTER_SIGMAS_MM) ** 2)


def fit_beam_model(dose: np.ndarray, grid: Grid) -> tuple[BeamModel, float]:
    """Fit the central beamlet at gantry 0° in water that fills the grid, with the isocentre at zero.

    Also returns the root-mean-square misfit as a percentage of the peak.
    """
    from scipy.ndimage import map_coordinates

    if not dose.max() > 0:
        raise InputError("the beamlet has no dose")
    z, y, x = grid.points_mm(dose > 0).T
    measured = dose[dose > 0] / dose.max()
    # Every voxel of the narrow core, and a tenth of the wide, smooth tail, which then weighs ten times more.
    core = np.hypot(x, z) < 3 * BEAMLET_MM
    kept = core | (np.random.default_rng(0).random(len(z)) < 0.1)
    z, y, x, measured, weight = z[kept], y[kept], x[kept], measured[kept], np.where(core, 1.0, 10.0)[kept]
    along_mm = SOURCE_DISTANCE_MM + y
    distance_mm = np.sqrt(x**2 + along_mm**2 + z**2)
    depth_mm = (y - grid.origin_mm[1] + grid.spacing_mm[1] / 2) * distance_mm / along_mm
    gaussians = np.moveaxis(_gaussians(), -1, 0)

    def solve(shape: np.ndarray) -> tuple[BeamModel, np.ndarray]:
        # The weights are linear, so each trial of the other seven numbers solves for them exactly.
        mu, *betas, sigma = np.exp(shape[:5]).tolist()
        model = BeamModel(mu, betas, sigma, shape[5:].tolist(), [])
        u, v = (at * SOURCE_DISTANCE_MM / along_mm - off for at, off in zip((x, z), shape[5:], strict=True))
        cells = np.array([v, u]) / BEAMLET_MM + REACH
        scatter = [map_coordinates(table, cells, order=1, mode="grid-constant") for table in gaussians]
        lateral = np.stack([model.profile(u) * model.profile(v), *scatter], axis=1)
        curves = model.depth_curves(depth_mm) * ((SOURCE_DISTANCE_MM / distance_mm) ** 2)[:, None]
        design = (curves[:, :, None] * lateral[:, None, :]).reshape(len(u), -1) * weight[:, None]
        weights = np.linalg.solve(design.T @ design, design.T @ (measured * weight))
        fitted = BeamModel(mu, betas, sigma, model.offset_mm, weights.reshape(COMPONENTS, -1).tolist())
        return fitted, design @ weights - measured * weight

    start = np.array([*np.log([0.005, 0.3, 0.02, 0.006, 2.0]), 0, 0])
    model, misfit = solve(least_squares(lambda shape: solve(shape)[1], start, diff_step=None, max_nfev=30).x)
    return model, 100 * float(np.sqrt(np.mean((misfit / weight)[weight == 1] ** 2)))
