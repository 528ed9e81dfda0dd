"""The recalculated dose against the planned one, point by point."""

import numpy as np
from scipy import ndimage

from ml_engine.dose.medium import Medium
from ml_engine.dose_check.recalculation import Recalculation
from ml_engine.dose_check.results import GammaFigure, GammaOptions
from ml_engine.errors import InputError
from ml_engine.gamma import gamma, pass_rate
from ml_engine.patient.grid import Box, Vector, bounding_box, vector

UNDER_SKIN_MM = 5.0
SCALED_ABOVE = 0.7  # of the maximum
_MOST_SHIFT_POINTS, _SHIFT_STEPS = 20_000, 6
_SHIFT_LEAVES = 0.6  # of the squared difference, at most


def under_skin(medium: Medium, box: Box) -> np.ndarray:
    """Which voxels of a box lie more than 5 mm inside the body."""
    radius = (
        UNDER_SKIN_MM / medium.voxel_mm + 0.5
    )  # the skin is half a voxel short of the first voxel outside
    reach = int(radius)
    ball = np.linalg.norm(np.indices((2 * reach + 1,) * 3) - reach, axis=0) < radius
    # Where the medium ends inside the body, the patient goes on.
    body = np.pad(medium.body, reach, "edge")[tuple(slice(part.start, part.stop + 2 * reach) for part in box)]
    return ndimage.binary_erosion(body, ball)[(slice(reach, -reach),) * 3]


class Comparison:
    """Both doses in the box where the planned one is worth comparing."""

    def __init__(self, course: Recalculation) -> None:
        if course.planned_gy is None:
            raise InputError("there is no planned dose to compare with")
        medium = course.patient.medium
        planned_gy = np.where(medium.body, np.nan_to_num(course.planned_gy), 0)
        self.grid, self.max_gy = medium.grid, float(planned_gy.max())
        self.box = bounding_box(planned_gy >= 0.1 * self.max_gy, 4)
        self.planned_gy, self.recalculated_gy = planned_gy[self.box], course.dose.gy[self.box]
        self.judged = under_skin(medium, self.box) & (self.planned_gy >= 0.1 * self.max_gy)
        if not self.judged.any():
            raise InputError(f"the planned dose does not reach more than {UNDER_SKIN_MM:g} mm under the skin")

    @property
    def factor(self) -> float:
        """What makes the recalculated dose match the planned one where that is high."""
        high = self.judged & (self.planned_gy >= SCALED_ABOVE * self.planned_gy[self.judged].max())
        return float(self.planned_gy[high].mean() / (self.recalculated_gy[high].mean() or np.inf)) or 1.0

    def shift_mm(self) -> Vector | None:
        """How far the recalculated dose lies from the planned one, if a shift explains most of their difference.

        Gamma forgives a shift a little over its distance criterion, above all in a large field.
        """
        stride = max(int(self.judged.sum()) // _MOST_SHIFT_POINTS, 1)
        at, planned_gy = np.argwhere(self.judged)[::stride].T, self.planned_gy[self.judged][::stride]
        volumes = self.recalculated_gy, *np.gradient(self.recalculated_gy)
        shift, unexplained = np.zeros(3), []
        for _ in range(_SHIFT_STEPS):  # Gauss-Newton, with a free scale for the output
            moved = at + shift[:, None]
            terms = np.array(
                [ndimage.map_coordinates(each, moved, order=1, mode="nearest") for each in volumes], float
            ).T
            scale = terms[:, 0] @ planned_gy / (terms[:, 0] @ terms[:, 0] or np.inf)
            unexplained.append(np.sum((planned_gy - scale * terms[:, 0]) ** 2))
            factor, *steps = np.linalg.lstsq(terms, planned_gy, rcond=None)[0]
            shift += np.clip(np.array(steps) / (factor or np.inf), -2, 2)
        return (
            vector(shift * self.grid.spacing_mm) if unexplained[-1] < _SHIFT_LEAVES * unexplained[0] else None
        )

    def figure(self, options: GammaOptions) -> GammaFigure:
        factor = self.factor if options.scaled else 1.0
        doses_gy = self.planned_gy, self.recalculated_gy * factor
        rate = pass_rate(
            *doses_gy, self.grid.spacing_mm, options.criteria, normalisation=self.max_gy, mask=self.judged
        )
        return GammaFigure(options=options, pass_rate=rate, points=int(self.judged.sum()), factor=factor)

    def gamma_map(self, options: GammaOptions) -> tuple[GammaFigure, np.ndarray]:
        factor = self.factor if options.scaled else 1.0
        result = gamma(
            self.planned_gy,
            self.recalculated_gy * factor,
            self.grid.spacing_mm,
            options.dose_percent,
            options.distance_mm,
            local=options.local,
            normalisation=self.max_gy,
            mask=self.judged,
        )
        values = np.full(self.grid.shape, np.nan, np.float32)
        values[self.box] = result.map
        return GammaFigure(
            options=options, pass_rate=result.pass_rate, points=result.points, factor=factor
        ), values
