"""The dose of one 5 mm beamlet in water, in a form that is quick enough to optimise with.

It is a primary profile and three shapes of scatter, each times its own function of depth. Distances across the
beam are on the isocentre plane.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtr

from ml_engine.beams.model import RADII_MM, SOURCE_AXIS_MM, BeamModel
from ml_engine.delivery.maps import Fluence, FluenceGrid
from ml_engine.dose.engine import dose_of_sectors
from ml_engine.dose.medium import water_tank
from ml_engine.dose.views import Aim, Part, Sector

BEAMLET_MM = 5.0
COMPONENTS = 3
DEPTH_STEP_MM = 0.25
DEPTHS_MM = np.arange(0, 1000, DEPTH_STEP_MM)
_REACH = 5  # beamlets. Scatter from further away is smooth, and the engine's correction brings it.
_SCATTER_SIGMAS_MM = np.array([3.0, 7.0, 25.0])
_TANK_DEPTH_MM, _TANK_SSD_MM, _TEST_FIELD_MM = 300.0, 900.0, 70.0
_BACKSCATTER_LAYERS = 16


@dataclass(frozen=True, eq=False)
class Lateral:
    """How a beamlet's dose spreads across the beam."""

    penumbra_sigma_mm: float
    scatter: np.ndarray  # (row, column, component), at whole beamlets from the middle one
    offset_mm: tuple[float, float]  # the y and x of the middle beamlet's centre

    def profile(self, distance_mm: np.ndarray) -> np.ndarray:
        """The primary profile at these distances from the beamlet's centre."""
        half, sigma = BEAMLET_MM / 2, self.penumbra_sigma_mm
        return ndtr((distance_mm + half) / sigma) - ndtr((distance_mm - half) / sigma)


def _gaussians(steps: np.ndarray) -> np.ndarray:
    """(…, component): the scatter along one axis, so many beamlets away."""
    steps = steps[..., None]
    return np.exp(-0.5 * (BEAMLET_MM * steps / _SCATTER_SIGMAS_MM) ** 2) * (abs(steps) <= _REACH)


_ALONG_ONE_AXIS = _gaussians(np.arange(-_REACH, _REACH + 1))
# Beamlets meet on the beam's axis, as leaves do.
LATERAL = Lateral(1.7, _ALONG_ONE_AXIS[:, None] * _ALONG_ONE_AXIS, (BEAMLET_MM / 2, BEAMLET_MM / 2))


def to_engine(wanted: Fluence, beam: BeamModel) -> Fluence:
    """The MU that give a map's fluence, although the beam is not flat."""
    radii_mm = np.hypot(wanted.grid.y_mm[:, None], wanted.grid.x_mm)
    off_axis = np.interp(radii_mm, RADII_MM, beam.radial_fluence).clip(0.2)
    return Fluence(wanted.values / off_axis, wanted.grid)


@lru_cache(maxsize=32)
def depth_factors(beam: BeamModel) -> np.ndarray:
    """(depth, primary and components): fitted, depth by depth, to the engine's dose of a chequered field."""
    grid = FluenceGrid.centred(_TEST_FIELD_MM, BEAMLET_MM)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, (grid.rows, grid.columns))
    tank = water_tank(_TEST_FIELD_MM, _TEST_FIELD_MM, _TANK_DEPTH_MM)
    aim = Aim((0, SOURCE_AXIS_MM - _TANK_SSD_MM, 0), 0, 0, 0)
    parts = [Part(1.0, to_engine(Fluence(weights, grid), beam))]
    dose = dose_of_sectors(tank, [Sector(beam, None, aim, parts, {aim: parts})])

    depths_mm = tank.grid.axis_mm(1)[:-_BACKSCATTER_LAYERS]
    cells = np.arange(-2 * _REACH, grid.rows + 2 * _REACH)
    spread = _gaussians(cells[:, None] - np.arange(grid.rows))
    fitted = []
    for layer, depth_mm in enumerate(depths_mm):
        shrink = SOURCE_AXIS_MM / (_TANK_SSD_MM + depth_mm)
        from_first_mm = tank.grid.axis_mm(0)[:, None] * shrink - grid.y_mm[0]
        between = (1 - abs(from_first_mm / BEAMLET_MM - cells)).clip(0)
        primary = LATERAL.profile(from_first_mm - BEAMLET_MM * np.arange(grid.rows))
        shapes = [primary, *(between @ spread[..., n] for n in range(COMPONENTS))]
        design = np.column_stack([(shape @ weights @ shape.T).ravel() for shape in shapes])
        fitted.append(np.linalg.solve(design.T @ design, design.T @ dose[:, layer].ravel()) / shrink**2)
    factors = np.column_stack([np.interp(DEPTHS_MM, depths_mm, column) for column in np.transpose(fitted)])
    deeper_mm = (DEPTHS_MM - depths_mm[-1]).clip(0)
    return factors * np.exp(-beam.spectrum.attenuation_per_mm * deeper_mm)[:, None]
