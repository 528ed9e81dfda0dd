"""How far a beam model's curves lie from measured ones, in units of the measurements' uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from ml_engine.beams.model import SOURCE_AXIS_MM, BeamModel
from ml_engine.dose.head import output_in_air
from ml_engine.dose.medium import VOXEL_MM
from ml_engine.dose.water import WaterCurve, relative_doses

_SHALLOWEST_MM = 4.0  # nearer the surface a chamber's reading is not the dose
_ROUGH_FROM_MM = 100.0  # wider fields take coarse voxels where only a slope is wanted
_AIR_SIDES_MM = np.array([30.0, 50.0, 100.0, 200.0, 400.0])
_SMALL_FIELD_MM = 25.0  # under this, readings depend on the detector and on the jaws' calibration


@dataclass(frozen=True, eq=False)
class MeasuredCurve:
    curve: WaterCurve
    kind: Literal["depth_dose", "profile"]
    signal: np.ndarray  # on any scale

    @property
    def along_mm(self) -> np.ndarray:
        """Each point's distance from the first."""
        return np.linalg.norm(self.curve.points_mm - self.curve.points_mm[0], axis=1)

    @property
    def at_isocentre_mm(self) -> np.ndarray:
        """(n, 2): each point's inline and crossline position, projected onto the isocentre plane."""
        points_mm = self.curve.points_mm
        return points_mm[:, 1:] * SOURCE_AXIS_MM / (self.curve.ssd_mm + points_mm[:, :1])

    @property
    def is_in_field(self) -> np.ndarray:
        return (np.abs(self.at_isocentre_mm) < np.array(self.curve.field_mm[::-1]) / 2).all(axis=1)

    def crosses_jaws(self, axis: int) -> bool:
        """Whether it runs straight across both edges of the X jaws (0) or of the Y jaws (1)."""
        along_mm, aside_mm = self.at_isocentre_mm[:, 1 - axis], self.at_isocentre_mm[:, axis]
        reaches = min(-along_mm.min(), along_mm.max()) > self.curve.field_mm[axis] / 2 + 5
        return bool(reaches and np.ptp(aside_mm) < 1 and (axis or not self.curve.by_leaves))


@dataclass(frozen=True, eq=False)
class OutputFactors:
    """Doses on the axis in water, for the same MU, on any one scale."""

    factors: Mapping[tuple[float, float], float]  # by the field's crossline and inline size in mm
    depth_mm: float
    ssd_mm: float
    phantom_only: bool = False  # phantom scatter factors, from which the head's scatter was divided out
    by_leaves: bool = False
    uncertainty: ClassVar[float] = 0.002

    def calculated(self, beam: BeamModel, rough: bool = False) -> np.ndarray:
        """The beam model's values for these fields, on a scale of their own."""
        if self.phantom_only:
            bare = beam.head.model_copy(update={"narrow_share": 0.0, "wide_share": 0.0, "backscatter": 0.0})
            beam = beam.model_copy(update={"head": bare})
        point_mm = np.array([[self.depth_mm, 0.0, 0.0]])
        curves = [
            WaterCurve(field, self.ssd_mm, point_mm, by_leaves=self.by_leaves) for field in self.factors
        ]
        return np.concatenate(_doses(beam, curves, rough))


@dataclass(frozen=True, eq=False)
class HeadFactors:
    """One beam's output in air by field size, which a fit keeps when nobody measured output factors."""

    beam: BeamModel
    uncertainty: ClassVar[float] = 0.004

    @property
    def factors(self) -> dict[tuple[float, float], float]:
        return {
            (side, side): each for side, each in zip(_AIR_SIDES_MM, self.calculated(self.beam), strict=True)
        }

    def calculated(self, beam: BeamModel, rough: bool = False) -> np.ndarray:
        return output_in_air(beam.head, _AIR_SIDES_MM)


def _doses(beam: BeamModel, curves: Sequence[WaterCurve], rough: bool) -> list[np.ndarray]:
    coarse = [rough and min(curve.field_mm) > _ROUGH_FROM_MM for curve in curves]
    doses = {
        kind: iter(
            relative_doses(beam, [c for c, its in zip(curves, coarse, strict=True) if its == kind], voxel_mm)
        )
        for kind, voxel_mm in ((False, VOXEL_MM), (True, 2 * VOXEL_MM))
    }
    return [next(doses[kind]) for kind in coarse]


class _Series:
    """Readings on one unknown scale. Whatever ``excused`` can explain does not count as a misfit."""

    def __init__(
        self, readings: np.ndarray, sigma: np.ndarray, weight: np.ndarray, excused: np.ndarray
    ) -> None:
        self.readings, self.sigma, self.weight = readings, sigma, weight / (weight.sum() or 1)
        self._free = np.column_stack([readings, excused]) / sigma[:, None]
        root = np.sqrt(self.weight)
        self._solver = np.linalg.pinv(self._free * root[:, None]) * root

    def scaled(self, doses: np.ndarray) -> np.ndarray:
        return doses / (self._solver[0] @ (doses / self.sigma))

    def excuses(self, doses: np.ndarray) -> np.ndarray:
        """How much of each excuse the doses need."""
        return self._solver[1:] @ (doses / self.sigma)

    def unexplained(self, change: np.ndarray) -> np.ndarray:
        """(readings, …) in sigmas, less the part that a scale or an excuse explains."""
        change = (change.T / self.sigma).T
        return change - self._free @ (self._solver @ change)


def _series_of(measured: MeasuredCurve) -> _Series:
    readings, along_mm = measured.signal / measured.signal.max(), measured.along_mm
    slope = np.gradient(readings, along_mm)
    weight = np.gradient(along_mm) / along_mm[-1]
    is_small = min(measured.curve.field_mm) < _SMALL_FIELD_MM
    if measured.kind == "depth_dose":
        depths_mm = measured.curve.points_mm[:, 0]
        building = depths_mm < depths_mm[readings.argmax()]
        sigma = np.hypot(0.003 * (1 + 2 * is_small) * readings.clip(0.01), 0.7 * slope * building)
        # The first 50 mm are where the maximum and the contaminant electrons are.
        weight *= (depths_mm >= _SHALLOWEST_MM) * np.where(depths_mm < 50, 3, 1)
        return _Series(readings, sigma, weight, np.empty((len(readings), 0)))
    # A jaw that stood a millimetre off, or a tank that did, is no fault of the beam: each edge may move.
    across_mm = measured.at_isocentre_mm
    sides = across_mm @ (across_mm[-1] - across_mm[0])
    edges = np.column_stack([slope * (sides < 0), slope * (sides > 0)])
    sigma = np.hypot(0.005 * (1 + 2 * is_small), 0.15 * slope)
    return _Series(readings, sigma, weight + np.abs(slope) * np.gradient(along_mm) / 4, edges)


class Misfit:
    """All of a fit's measurements as one vector. Depth doses, profiles and factors count about equally."""

    def __init__(
        self, curves: Sequence[MeasuredCurve], tables: Sequence[OutputFactors | HeadFactors]
    ) -> None:
        self.curves, self._tables = curves, tables
        self._series = [_series_of(each) for each in curves]
        kinds = [each.kind for each in curves]
        counts = [kinds.count(kind) for kind in kinds]
        for factors in tables:
            readings = np.array(list(factors.factors.values()))
            is_small = np.array([min(field) < _SMALL_FIELD_MM for field in factors.factors])
            sigma = readings * np.where(is_small, 0.015, factors.uncertainty)
            self._series.append(
                _Series(readings, sigma, np.ones(len(readings)), np.empty((len(readings), 0)))
            )
            counts.append(1)
        self.weights = np.concatenate(
            [each.weight / count for each, count in zip(self._series, counts, strict=True)]
        )

    def doses(self, beam: BeamModel, rough: bool = False) -> list[np.ndarray]:
        """Each series as the beam model gives it, on the readings' scale."""
        doses = _doses(beam, [each.curve for each in self.curves], rough)
        doses += [each.calculated(beam, rough) for each in self._tables]
        return [series.scaled(each) for series, each in zip(self._series, doses, strict=True)]

    def of(self, doses: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [series.unexplained(each) for series, each in zip(self._series, doses, strict=True)]
        )

    def edge_shifts_mm(self, doses: Sequence[np.ndarray]) -> list[float]:
        """For profiles alone: how much further out than calculated each one's edges lie, at the isocentre."""
        return [
            float(series.excuses(dose) @ [-0.5, 0.5])
            * SOURCE_AXIS_MM
            / (each.curve.ssd_mm + each.curve.points_mm[0, 0])
            for each, series, dose in zip(self.curves, self._series, doses, strict=True)
        ]

    def slopes(self, doses: Sequence[np.ndarray], shares: Sequence[np.ndarray]) -> np.ndarray:
        """The misfit's slopes for parameters that each scale a share, given as (points, parameters), of the curves."""
        changes = [each[:, None] * share for each, share in zip(doses, shares, strict=False)]
        changes += [np.zeros((len(each), changes[0].shape[1])) for each in doses[len(changes) :]]
        return self.of(changes)
