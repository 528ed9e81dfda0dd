"""One scan against another: 1D gamma, the penumbra width difference and the MPPG 5.b tolerances."""

from dataclasses import dataclass

import numpy as np

from ml_engine.formats.scans.model import DEPTH_DOSE, ELECTRONS, BeamScan
from ml_engine.profiles.metrics import (
    STEP_MM,
    NotMeasurable,
    curve,
    depth_dose_metrics,
    profile_metrics,
)
from ml_engine.profiles.results import ProfileMetrics

MAX_DISTANCE_MM = 10.0


@dataclass(frozen=True)
class ProfileAgreement:
    """Two profiles compared, each centred on its own field and with its central value at 100."""

    position_mm: np.ndarray
    reference: np.ndarray
    evaluated: np.ndarray
    gamma: np.ndarray  # NaN under the cut-off
    pass_rate: float
    points: int
    penumbra_left_mm: float | None  # evaluated less reference
    penumbra_right_mm: float | None

    @property
    def penumbra_mm(self) -> float | None:
        if self.penumbra_left_mm is None or self.penumbra_right_mm is None:
            return None
        return (self.penumbra_left_mm + self.penumbra_right_mm) / 2


@dataclass(frozen=True)
class Tolerances:
    """How far a scan may be from its reference. The defaults are MPPG 5.b's."""

    high_dose_percent: float = 2.0  # of the local value
    penumbra_mm: float = 2.0
    tail_percent: float = 3.0  # of the maximum


@dataclass(frozen=True)
class Deviations:
    """The worst point of each region. ``None`` where a curve has no such region."""

    high_dose_percent: float
    penumbra_mm: float | None = None
    tail_percent: float | None = None

    def exceeded(self, limits: Tolerances) -> list[str]:
        regions = {"high dose": "high_dose_percent", "penumbra": "penumbra_mm", "tail": "tail_percent"}
        return [name for name, key in regions.items() if (getattr(self, key) or 0) > getattr(limits, key)]


def _overlay(
    reference: BeamScan, evaluated: BeamScan, centred: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, ProfileMetrics, ProfileMetrics]:
    scans = reference.oriented(), evaluated.oriented()
    first = profile_metrics(scans[0])
    both = list(zip(scans, (first, profile_metrics(scans[1], first.shape)), strict=True))
    start_mm = max(scan.position_mm[0] - (found.centre_mm if centred else 0) for scan, found in both)
    end_mm = min(scan.position_mm[-1] - (found.centre_mm if centred else 0) for scan, found in both)
    x_mm = STEP_MM * np.arange(np.ceil(start_mm / STEP_MM), np.floor(end_mm / STEP_MM) + 1)
    if len(x_mm) < 10:
        raise NotMeasurable("the two profiles do not overlap")
    wanted, got = (100 * curve(s)(x_mm + (m.centre_mm if centred else 0)) / m.central_value for s, m in both)
    return x_mm, wanted, got, first, both[1][1]


def agreement(
    reference: BeamScan,
    evaluated: BeamScan,
    dose_percent: float = 0.5,
    distance_mm: float = 0.5,
    cutoff_percent: float = 5,
) -> ProfileAgreement:
    """Global gamma, by default at the criteria of Schönfeld et al., and the penumbra width differences."""
    from ml_engine.gamma import gamma  # loads Numba

    x_mm, wanted, got, first, second = _overlay(reference, evaluated, centred=True)
    result = gamma(wanted, got, (STEP_MM,), dose_percent, distance_mm, cutoff_percent)
    pairs = (
        (first.penumbra_left_mm, second.penumbra_left_mm),
        (first.penumbra_right_mm, second.penumbra_right_mm),
    )
    left_mm, right_mm = (None if a is None or b is None else b - a for a, b in pairs)
    return ProfileAgreement(x_mm, wanted, got, result.map, result.pass_rate, result.points, left_mm, right_mm)


def deviations(reference: BeamScan, evaluated: BeamScan) -> Deviations:
    """How far a scan is from a baseline or a calculated curve. Neither is shifted: an offset is a finding."""
    if reference.kind == DEPTH_DOSE:
        return _depth_deviations(reference, evaluated)
    x_mm, wanted, got, first, _ = _overlay(reference, evaluated, centred=False)
    edge_mm = np.where(x_mm < first.centre_mm, first.left_mm, first.right_mm)
    from_edge_mm, difference = np.abs(x_mm - edge_mm), np.abs(got - wanted)
    # Distance is the looser test where either curve changes by over 1% a millimetre.
    slopes = [np.abs(np.interp(x_mm + 1, x_mm, y) - np.interp(x_mm - 1, x_mm, y)) / 2 for y in (wanted, got)]
    steep = (from_edge_mm < 1) | ((np.maximum(*slopes) > 1) & (from_edge_mm < MAX_DISTANCE_MM))
    level = np.interp(edge_mm, x_mm, wanted)
    penumbra = steep & (np.abs(wanted - level) <= 0.6 * level)  # 20 to 80%
    inside = (x_mm > first.left_mm) & (x_mm < first.right_mm)
    if not penumbra.any() or (inside | steep)[[0, -1]].any():
        raise NotMeasurable("the two profiles do not both reach the tails on each side")
    distance_mm = np.full(len(x_mm), np.inf)
    distance_mm[steep] = _distances_mm(wanted, got, np.flatnonzero(steep))
    worst_mm = float(distance_mm[penumbra].max())
    # A shoulder or a toe that has only moved with its edge is no fault of dose.
    by_dose = distance_mm > worst_mm + 1
    return Deviations(
        float(100 * (difference / np.maximum(wanted, 1))[by_dose & inside].max(initial=0)),
        worst_mm,
        float(100 * difference[by_dose & ~inside].max() / wanted.max()),
    )


def _distances_mm(wanted: np.ndarray, got: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The distance from each point to the nearest place where ``got`` has its value, up to MAX_DISTANCE_MM."""
    reach = round(MAX_DISTANCE_MM / STEP_MM)
    steps = np.arange(-reach, reach + 1)
    gap = got[np.clip(points[:, None] + steps, 0, len(got) - 1)] - wanted[points, None]
    before, after = gap[:, :-1], gap[:, 1:]
    at = steps[:-1] + before / np.where(before == after, 1, before - after)
    return STEP_MM * np.where(before * after <= 0, np.abs(at), reach).min(axis=1)


def _depth_deviations(reference: BeamScan, evaluated: BeamScan) -> Deviations:
    """Compare two depth doses beyond the maximum, with both curves made equal at 100 mm."""
    if ELECTRONS in (reference.radiation, evaluated.radiation):
        raise NotMeasurable("electron depth doses are not compared")
    start_mm = max(depth_dose_metrics(scan).dmax_mm for scan in (reference, evaluated))
    x_mm = np.arange(start_mm, min(reference.position_mm[-1], evaluated.position_mm[-1]), 1.0)
    wanted, got = curve(reference), curve(evaluated)
    if not len(x_mm) or x_mm[-1] < 100 or min(wanted(x_mm).min(), got(100), wanted(100)) <= 0:
        raise NotMeasurable("the two depth doses do not both have signal down to 100 mm")
    return Deviations(float(100 * np.abs(got(x_mm) / got(100) / (wanted(x_mm) / wanted(100)) - 1).max()))
