"""The fit of a beam model to water-tank scans. Every trial is calculated by the engine itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from ml_engine.beams.model import RADII_MM, BeamModel, WedgeModel
from ml_engine.dose.misfit import HeadFactors, MeasuredCurve, Misfit, OutputFactors
from ml_engine.dose.water import WaterCurve, relative_doses
from ml_engine.errors import InputError
from ml_engine.progress import Progress, silent

__all__ = ["MeasuredCurve", "OutputFactors", "fit", "fit_wedge"]

_MOST_FIELDS, _MOST_FACTORS = 6, 8  # more add time, and nothing that a smooth model can use
_ROUNDS, _FRESH_SLOPES_IN = 6, (0, 2)
_PRIOR_WEIGHT = 0.1  # moving a number by its spread costs what a misfit of this many sigmas does
_OUTLIER_SIGMAS = 2.0
_WEDGE_KNOT_MM = 25.0


class _Knob(NamedTuple):
    """One number of a beam model that a fit may move."""

    path: tuple[Any, ...]
    spread: float  # how far it is likely to move
    low: float
    high: float


_KNOBS_FOR_DEPTH_DOSES = (
    _Knob(("spectrum", "attenuation_per_mm"), 0.0005, 0.002, 0.008),
    _Knob(("spectrum", "width"), 0.25, 0.35, 2.2),
    # Water shows little of the electrons' range, and dose in lung depends on it, so it may move only a little.
    _Knob(("kernel", "electron_range"), 0.04, 0.88, 1.12),
    _Knob(("kernel", "far_scatter"), 0.2, 0.5, 1.8),
    _Knob(("kernel", "near_scatter"), 0.02, -0.08, 0.08),
    _Knob(("kernel", "forwardness"), 0.06, -0.25, 0.12),
    _Knob(("head", "contamination"), 0.2, 0, 1.5),
    _Knob(("head", "contamination_range_mm"), 4.0, 1.5, 30),
    _Knob(("head", "contamination_sigma_mm"), 20.0, 15, 110),
)
_KNOBS_FOR_PROFILES = (
    _Knob(("spectrum", "softening"), 0.06, -0.05, 0.35),
    _Knob(("head", "source_sigma_mm", 0), 0.7, 0.3, 4),
    _Knob(("head", "source_sigma_mm", 1), 0.7, 0.3, 4),
)
_KNOBS_OF_THE_HEAD = (
    _Knob(("head", "narrow_share"), 0.03, 0, 0.2),
    _Knob(("head", "narrow_sigma_mm"), 6.0, 4, 50),
    _Knob(("head", "wide_share"), 0.03, 0, 0.2),
    _Knob(("head", "backscatter"), 0.01, 0, 0.06),
)


@dataclass(frozen=True)
class _Table:
    """A table of factors on the fluence. Its slopes are known without a trial, so it may have many knots."""

    path: tuple[Any, ...]
    knots_mm: np.ndarray
    place_mm: Callable[[MeasuredCurve], np.ndarray]  # of a curve's points, among the knots
    fixed: int  # the knot that keeps its value
    smoothness: np.ndarray  # rows that sum, over the changes in the logarithms, to about ±1 at most

    def shares(self, measured: MeasuredCurve, values: np.ndarray) -> np.ndarray:
        """(points, knots): how much of each point's dose comes from each knot."""
        place_mm = self.place_mm(measured)
        parts = np.column_stack([np.interp(place_mm, self.knots_mm, row) for row in np.diag(values)])
        return parts / parts.sum(axis=1, keepdims=True) * measured.is_in_field[:, None]


def fit(
    start: BeamModel,
    curves: Sequence[MeasuredCurve],
    factors: OutputFactors | None = None,
    *,
    progress: Progress | None = None,
) -> BeamModel:
    """The beam model that best gives these open fields. What they cannot tell stays as it is in ``start``."""
    curves = [each for each in curves if not each.curve.wedge]
    if not curves:
        raise InputError("a fit needs at least one scan of an open field")
    fields = {
        field for kind in ("depth_dose", "profile") for field in _spread(_fields(curves, kind), _MOST_FIELDS)
    }
    curves = [each for each in curves if tuple(each.curve.field_mm) in fields]
    knobs: tuple[_Knob, ...] = _KNOBS_OF_THE_HEAD
    if _fields(curves, "depth_dose"):
        knobs += _KNOBS_FOR_DEPTH_DOSES
    if _fields(curves, "profile"):
        knobs += _KNOBS_FOR_PROFILES
        start = _with_jaws_placed(start, [each for each in curves if each.kind == "profile"])
    if factors and len(factors.factors) > 1:
        kept = _spread(factors.factors, _MOST_FACTORS)
        factors = replace(factors, factors={field: factors.factors[field] for field in kept})
    else:
        factors = None
    tables: list[OutputFactors | HeadFactors] = [factors] if factors else []
    if not factors or factors.phantom_only:
        tables.append(HeadFactors(start))
    # Near the primary collimator's edge the fluence may change quickly; inside it, slowly.
    spreads = np.where(np.array(RADII_MM[1:]) > 220, 0.3, 0.02)
    radial = _Table(
        ("radial_fluence",),
        np.array(RADII_MM, float),
        lambda measured: np.linalg.norm(measured.at_isocentre_mm, axis=1),
        0,
        np.diff(np.eye(len(RADII_MM)), axis=0) / spreads[:, None],
    )
    return _solve(start, Misfit(curves, tables), knobs, radial, progress or silent)


def fit_wedge(
    beam: BeamModel,
    name: str,
    angle_deg: float,
    curves: Sequence[MeasuredCurve],
    wedge_factor: float,
    factor_curve: WaterCurve,
) -> BeamModel:
    """The beam with this wedge added. ``wedge_factor`` is the wedged over the open dose at ``factor_curve``."""
    curves = [replace(each, curve=replace(each.curve, wedge=name)) for each in curves]
    along = [each for each in curves if each.kind == "profile" and np.ptp(each.curve.points_mm[:, 1]) > 10]
    if not along:
        raise InputError(f"the wedge {name} needs a profile along its slope")
    if not 0.05 <= wedge_factor <= 1:
        raise InputError(f"the factor of the wedge {name} must be between 0.05 and 1")
    knots_mm = np.arange(-200, 201, _WEDGE_KNOT_MM)
    # A wedge's angle is that of its isodose lines, along which the dose falls about 0.55% for each mm of depth.
    growth = np.exp(knots_mm * np.tan(np.radians(min(angle_deg, 70))) * 0.0055)
    first = WedgeModel(
        name=name,
        angle_deg=angle_deg,
        positions_mm=tuple(knots_mm),
        transmission=tuple(growth / growth.max()),
        hardening=0.1 * (1 - wedge_factor),
        scatter_share=0.06 * (1 - wedge_factor),
    )
    others = tuple(each for each in beam.wedges if each is not beam.wedge_named(name))
    place = ("wedges", len(others))
    knobs = _Knob((*place, "hardening"), 0.06, -0.1, 0.3), _Knob((*place, "scatter_share"), 0.02, 0, 0.11)
    bends = np.diff(np.eye(len(knots_mm)), 2, axis=0) / 0.02
    table = _Table(
        (*place, "transmission"), knots_mm, lambda m: m.at_isocentre_mm[:, 0], len(knots_mm) // 2, bends
    )
    beam = _solve(
        beam.model_copy(update={"wedges": (*others, first)}), Misfit(curves, []), knobs, table, silent
    )
    wedged, plain = relative_doses(beam, [replace(factor_curve, wedge=name), replace(factor_curve, wedge="")])
    transmission = np.array(beam.wedges[-1].transmission) * wedge_factor * plain.mean() / wedged.mean()
    return _changed(beam, [(table.path, _rounded(transmission.clip(max=1)))])


def _with_jaws_placed(beam: BeamModel, profiles: Sequence[MeasuredCurve]) -> BeamModel:
    """The beam with each pair of jaws acting where most of its profiles' edges lie."""
    misfit = Misfit(profiles, [])
    shifts_mm = misfit.edge_shifts_mm(misfit.doses(beam))
    offsets_mm = list(beam.head.jaw_offset_mm)
    for axis in range(2):
        own = [
            shift_mm for each, shift_mm in zip(profiles, shifts_mm, strict=True) if each.crosses_jaws(axis)
        ]
        if own:
            offsets_mm[axis] = round(float(np.clip(offsets_mm[axis] + np.median(own), -2, 2)), 2)
    return _changed(beam, [(("head", "jaw_offset_mm"), offsets_mm)])


def _fields(curves: Iterable[MeasuredCurve], kind: str) -> set[tuple[float, float]]:
    return {(each.curve.field_mm[0], each.curve.field_mm[1]) for each in curves if each.kind == kind}


def _spread(fields: Iterable[tuple[float, float]], most: int) -> list[tuple[float, float]]:
    """Some of the fields, evenly spread from the smallest to the largest."""
    ordered = sorted(fields, key=lambda field: (field[0] * field[1], field))
    return [
        ordered[n]
        for n in np.unique(np.linspace(0, len(ordered) - 1, min(most, len(ordered))).round().astype(int))
    ]


def _solve(
    start: BeamModel, misfit: Misfit, knobs: Sequence[_Knob], table: _Table, progress: Progress
) -> BeamModel:
    """Gauss-Newton steps in which each knob counts in spreads, and each knot in the logarithm of its change."""
    first = np.array([_read(start, knob.path) for knob in knobs])
    spread, low, high = np.array([knob[1:] for knob in knobs]).T
    first, first_values = first.clip(low, high), np.maximum(_read(start, table.path), 1e-3)
    count, knots = len(knobs), len(first_values)
    reach = np.where(np.arange(knots) == table.fixed, 1e-9, 3.0)
    bounds = np.r_[(low - first) / spread, -reach], np.r_[(high - first) / spread, reach]
    prior = np.zeros((count + len(table.smoothness), count + knots))
    prior[:count, :count], prior[count:, count:] = np.eye(count), table.smoothness
    prior *= _PRIOR_WEIGHT

    def values(x: np.ndarray) -> np.ndarray:
        return (first_values * np.exp(x[count:])).clip(1e-4, 1.5)

    def model(x: np.ndarray) -> BeamModel:
        changes = zip((knob.path for knob in knobs), _rounded(first + x[:count] * spread), strict=True)
        return _changed(start, [*changes, (table.path, _rounded(values(x)))])

    def cost(x: np.ndarray, off: np.ndarray) -> float:
        huber = np.where(
            np.abs(off) < _OUTLIER_SIGMAS, off**2, _OUTLIER_SIGMAS * (2 * np.abs(off) - _OUTLIER_SIGMAS)
        )
        return float(misfit.weights @ huber + np.sum((prior @ x) ** 2))

    x = np.zeros(count + knots)
    doses = misfit.doses(model(x))
    of_knobs, stride = np.empty(0), 1.0
    for number in range(_ROUNDS):
        off = misfit.of(doses)
        if number in _FRESH_SLOPES_IN:
            rough, columns = misfit.of(misfit.doses(model(x), rough=True)), []
            for n, nudge in enumerate(np.where(x[:count] + 0.1 < bounds[1][:count], 0.1, -0.1)):
                progress((number + 2 * n / count) / _ROUNDS, "Fitting the beam")
                trial = model(x + nudge * np.eye(len(x))[n])
                columns.append((misfit.of(misfit.doses(trial, rough=True)) - rough) / nudge)
            of_knobs = np.column_stack(columns)
        slopes = np.c_[
            of_knobs, misfit.slopes(doses, [table.shares(each, values(x)) for each in misfit.curves])
        ]
        root = np.sqrt(misfit.weights / np.maximum(np.abs(off) / _OUTLIER_SIGMAS, 1))
        system = np.r_[slopes * root[:, None], prior], np.r_[(slopes @ x - off) * root, np.zeros(len(prior))]
        tried = x + stride * (lsq_linear(*system, bounds, "bvls").x - x)
        tried_doses = misfit.doses(model(tried))
        gain = 1 - cost(tried, misfit.of(tried_doses)) / cost(x, off)
        if gain > 0:
            x, doses = tried, tried_doses
        else:
            stride /= 3
        if abs(gain) < 0.02:
            break
    return model(x)


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.5g}") for value in values]


def _read(beam: BeamModel, path: Sequence[Any]) -> Any:
    value: Any = beam.model_dump()
    for key in path:
        value = value[key]
    return value


def _changed(beam: BeamModel, changes: Iterable[tuple[Sequence[Any], Any]]) -> BeamModel:
    facts = beam.model_dump(mode="json")
    for (*parents, last), value in changes:
        part = facts
        for key in parents:
            part = part[key]
        part[last] = value
    return BeamModel.model_validate(facts)
