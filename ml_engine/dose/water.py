"""Curves in a water tank, calculated by the same engine as a patient's dose."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import map_coordinates

from ml_engine.beams.model import SOURCE_AXIS_MM, BeamModel
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import NO_JAW_MM, Delivery, LeafLayer
from ml_engine.dose.engine import THREADS, gy_per_unit, open_field, relative_dose
from ml_engine.dose.irradiation import Irradiation, PlacedWedge
from ml_engine.dose.medium import VOXEL_MM, water_tank
from ml_engine.errors import InputError

_BACKSCATTER_MM, _SIDE_MM = 100.0, 50.0  # of water under the deepest point, and beside the field
_SPLINE_MARGIN = 4
# Three points and weights that average a curve over a Gaussian, to its fifth moment.
_DETECTOR_POINTS, _DETECTOR_WEIGHTS = np.array([-1, 0, 1]) * np.sqrt(3), np.array([1, 4, 1]) / 6


@dataclass(frozen=True, eq=False)
class WaterCurve:
    """Points under a rectangular field that shines straight down, with the collimator at 0°."""

    field_mm: tuple[float, float]  # crossline, inline
    ssd_mm: float
    points_mm: np.ndarray  # (n, 3): depth, inline, crossline
    wedge: str = ""  # its thin edge points along +inline
    by_leaves: bool = False  # the leaves, and not the jaws, make the field's crossline edges
    detector_sigma_mm: float = 0.0  # the blur along the curve of the detector that it is compared with


def water_doses(
    beam: BeamModel, curves: Sequence[WaterCurve], voxel_mm: float = VOXEL_MM
) -> list[np.ndarray]:
    """The dose at each curve's points, in Gy per MU."""
    return [doses * gy_per_unit(beam) for doses in relative_doses(beam, curves, voxel_mm)]


def relative_doses(
    beam: BeamModel, curves: Sequence[WaterCurve], voxel_mm: float = VOXEL_MM, threads: int = THREADS
) -> list[np.ndarray]:
    """The dose at each curve's points before calibration, with one calculation for each field."""
    fields = defaultdict(list)
    for n, curve in enumerate(curves):
        fields[tuple(curve.field_mm), curve.ssd_mm, curve.wedge, curve.by_leaves].append(n)
    doses = {}
    for members in fields.values():
        sampled = [_sampled_mm(curves[n]) for n in members]
        values = _field_doses(beam, curves[members[0]], np.concatenate(sampled), voxel_mm, threads)
        for n, each in zip(members, np.split(values, np.cumsum([len(one) for one in sampled])), strict=False):
            doses[n] = each.reshape(len(curves[n].points_mm), -1) @ _detector(curves[n])[1]
    return [doses[n] for n in range(len(curves))]


def _detector(curve: WaterCurve) -> tuple[np.ndarray, np.ndarray]:
    """Offsets along a curve, and their weights in a reading."""
    if not curve.detector_sigma_mm or len(curve.points_mm) < 2:
        return np.zeros(1), np.ones(1)
    return _DETECTOR_POINTS * curve.detector_sigma_mm, _DETECTOR_WEIGHTS


def _sampled_mm(curve: WaterCurve) -> np.ndarray:
    """Where the dose is read, as (z, y, x) of the tank."""
    points_mm = np.asarray(curve.points_mm, float)[:, [1, 0, 2]]
    way = points_mm[-1] - points_mm[0]
    way /= np.linalg.norm(way) or 1
    points_mm = (points_mm[:, None] + _detector(curve)[0][:, None] * way).reshape(-1, 3)
    # The field is symmetric, except along a wedge, so only a part of the tank need be calculated.
    mirrored = [2] if curve.wedge else [0, 2]
    points_mm[:, mirrored] = np.abs(points_mm[:, mirrored])
    return points_mm


def _field_doses(
    beam: BeamModel, curve: WaterCurve, points_mm: np.ndarray, voxel_mm: float, threads: int
) -> np.ndarray:
    depth_mm = points_mm[:, 1].max() + _BACKSCATTER_MM
    edges_mm = np.array(curve.field_mm) / 2 * (curve.ssd_mm + depth_mm) / SOURCE_AXIS_MM
    half_x_mm, half_z_mm = np.maximum(edges_mm, np.abs(points_mm[:, [2, 0]]).max(axis=0)) + _SIDE_MM
    tank = water_tank(half_x_mm, half_z_mm, depth_mm, voxel_mm)
    index = (points_mm - tank.grid.origin_mm) / voxel_mm
    low = np.maximum(np.floor(index.min(axis=0)).astype(int) - _SPLINE_MARGIN, 0)
    high = np.minimum(np.ceil(index.max(axis=0)).astype(int) + _SPLINE_MARGIN + 1, tank.grid.shape)
    wedge = None
    if curve.wedge:
        if not (model := beam.wedge_named(curve.wedge)):
            raise InputError(f"the beam model has no wedge {curve.wedge}")
        wedge = PlacedWedge(model)
    field = Irradiation(_delivery(beam, curve), beam, (0, SOURCE_AXIS_MM - curve.ssd_mm, 0), wedge=wedge)
    dose = relative_dose(tank, [field], tuple(map(slice, low, high)), threads=threads)
    # A cubic spline keeps a penumbra that straight lines between voxels would widen.
    return map_coordinates(dose, (index - low).T, float, order=3, mode="nearest")


def _delivery(beam: BeamModel, curve: WaterCurve) -> Delivery:
    x_mm, y_mm = curve.field_mm
    if not curve.by_leaves:
        return open_field(x_mm, y_mm)
    halves = [np.full((2, len(edges) - 1), x_mm / 2) for edges in MLCS[beam.mlc].boundaries_mm]
    layers = [
        LeafLayer(edges, -half, half)
        for edges, half in zip(MLCS[beam.mlc].boundaries_mm, halves, strict=True)
    ]
    return replace(open_field(2 * NO_JAW_MM, y_mm), layers=tuple(layers))
