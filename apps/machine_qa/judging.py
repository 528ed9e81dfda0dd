"""Holds a reading, analysed images or a Machine Performance Check against a linac's limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from apps.machine_qa.kinds import Series
from apps.machine_qa.models import Figure, Item, Schedule, Verdict, with_unit
from ml_engine.machine_tests import verdicts
from ml_engine.machine_tests.results import CheckReading, Measured, PerformanceCheck, PicketFence, VmatTest
from ml_engine.machine_tests.verdicts import DEFAULT_LIMITS, Limits, judge

MOST_REASONS = 4
SAME_ANGLE_DEG = 2.0
Columns = dict[str, Any]  # of a Result


@dataclass(frozen=True)
class Standard:
    """What one test is held to."""

    baseline: float | None
    limit: float | None
    segment_limit: float

    @property
    def for_images(self) -> Limits:
        """Each test reads only its own limit, so one number can stand in all three places."""
        assert self.limit
        return Limits(
            leaf_mm=self.limit,
            picket_width_mm=self.baseline,
            segment_mean_percent=self.limit,
            isocentre_mm=self.limit,
            segment_percent=self.segment_limit,
        )


def standard_for(schedules: Sequence[Schedule], series: Series, taken_at: datetime) -> Standard:
    """From a linac's schedules, oldest first.

    The baseline is that of the test's own time, or else the first that was set afterwards. The limit is the
    stricter of that time's and today's, so that a limit which was eased cannot pass a test that arrives late.
    """
    items, unset = [one.item(series) for one in schedules], Item(*series)
    place = max((index for index, one in enumerate(schedules) if one.applies_from <= taken_at), default=-1)
    onwards = [items[place] if place >= 0 else unset, *items[place + 1 :]]
    ends = (onwards[0], onwards[-1])
    limits = [limit for one in ends if (limit := one.limit or series.about.limit)]
    return Standard(
        next((one.baseline for one in onwards if one.baseline is not None), None),
        min(limits, default=None),
        min(one.segment_limit or DEFAULT_LIMITS.segment_percent for one in ends),
    )


def of_reading(series: Series, reading: float, standard: Standard) -> Columns:
    kind = series.about
    baseline = standard.baseline if kind.has_baseline else None
    columns: Columns = {
        "reading": reading,
        "baseline": baseline,
        "verdict": Verdict.NOT_ASSESSED,
        "figures": [],
    }
    if kind.reading == "ratio" and baseline is None:
        return columns | {"summary": "It has no baseline. Set one in the linac's schedule."}
    difference = reading - (baseline or 0)
    if kind.reading == "ratio" and baseline:
        difference *= 100 / baseline
    figure = Figure("Difference from the baseline", round(difference, 2), kind.unit, standard.limit)
    said = with_unit(f"{figure.value:+z.2f}", kind.unit) + (" from the baseline" if baseline else "")
    if figure.limit is None:
        return columns | {"figures": [figure], "summary": f"{said}. Set a limit in the linac's schedule."}
    return columns | {
        "figures": [figure],
        "verdict": Verdict.FAILED if figure.is_beyond else Verdict.PASSED,
        "summary": f"{said}, and the limit is {figure.limit_text}.",
    }


def _of_fence(fence: PicketFence, limit_mm: float) -> list[tuple[str, float | None, str, float | None]]:
    """The limit is on a leaf's true error. The other limits are the readings at which that is taken to be reached."""
    rows = [
        (
            label,
            max((abs(getattr(one, name)) for one in fence.leaves), default=0),
            "mm",
            round(share * limit_mm, 3),
        )
        for label, name, share in (
            ("A pair's position", "offset_mm", verdicts.OFFSET_SHARE),
            ("A pair's gap", "gap_mm", verdicts.GAP_SHARE),
            ("A pair's position at one picket", "worst_offset_mm", verdicts.PICKET_OFFSET_SHARE),
            ("A pair's gap at one picket", "worst_gap_mm", verdicts.PICKET_GAP_SHARE),
        )
    ]
    largest = ("Largest leaf error", max(rows[0][1], rows[1][1]), "mm", limit_mm)
    whole = ("A whole picket's position", max(map(abs, fence.picket_errors_mm), default=None), "mm", limit_mm)
    return [largest, *rows, whole, ("Picket width", fence.picket_width_mm, "mm", None)]


def _figures(measured: Measured, limits: Limits) -> list[Figure]:
    values: list[tuple[str, float | None, str, float | None]]
    if isinstance(measured, PicketFence):
        values = _of_fence(measured, limits.leaf_mm)
    elif isinstance(measured, VmatTest):
        values = [
            ("Mean deviation", measured.mean_deviation_percent, "%", limits.segment_mean_percent),
            ("Largest deviation", measured.max_deviation_percent, "%", limits.segment_percent),
        ]
    else:
        values = [
            ("Largest distance from a field's centre", measured.max_distance_mm, "mm", limits.isocentre_mm),
            ("Ball from the radiation isocentre", measured.ball_offset_mm, "mm", limits.isocentre_mm),
            ("Gantry isocentre's diameter", measured.gantry_isocentre_mm, "mm", None),
            ("Collimator isocentre's diameter", measured.collimator_isocentre_mm, "mm", None),
            ("Couch isocentre's diameter", measured.couch_isocentre_mm, "mm", None),
        ]
    return [Figure(label, value, unit, limit) for label, value, unit, limit in values if value is not None]


def _summary(reasons: Sequence[str], figures: Sequence[Figure]) -> str:
    if not reasons:
        return f"{figures[0].label}: {figures[0].text}, and the limit is {figures[0].limit_text}."
    more = len(reasons) - MOST_REASONS
    return " ".join([*reasons[:MOST_REASONS], *([f"And {more} more."] if more > 0 else [])])


def setup_of(measured: Measured, energy: str) -> str:
    """What a repeat must share with it: a VMAT test's energy, or the gantry angle at which gravity loads a fence.

    Fences stand at right angles. Any other angle is one that the gantry passed in an arc.
    """
    if isinstance(measured, VmatTest):
        return energy
    if not isinstance(measured, PicketFence) or (gantry_deg := measured.angles.gantry_deg) is None:
        return ""
    nearest_deg = 90 * round(gantry_deg / 90)
    return f"gantry {nearest_deg % 360}°" if abs(gantry_deg - nearest_deg) <= SAME_ANGLE_DEG else ""


def of_images(measured: Measured, standard: Standard, energy: str) -> Columns:
    verdict, figures = judge(measured, standard.for_images), _figures(measured, standard.for_images)
    return {
        "measured": measured,
        "baseline": standard.baseline,
        "setup": setup_of(measured, energy),
        "figures": figures,
        "failed_pairs": list(verdict.failed_pairs),
        "verdict": {True: Verdict.PASSED, False: Verdict.FAILED, None: Verdict.NOT_ASSESSED}[verdict.passed],
        "summary": _summary(verdict.reasons, figures),
    }


def figure_of(reading: CheckReading) -> Figure:
    return Figure(reading.label, reading.value, reading.unit, reading.threshold)


def _kind_of(reading: CheckReading) -> str:
    if reading.kind == "leaf":
        return "mpc_leaves"
    return "mpc_beam" if reading.kind == "output" or reading.name.startswith("BeamGroup") else "mpc_geometry"


def of_performance_check(check: PerformanceCheck) -> Iterator[tuple[Series, Columns]]:
    """The beam, the leaves and the geometry are three results, so that each is answered by its own kind."""
    for kind in dict.fromkeys(map(_kind_of, check.readings)):
        readings = [one for one in check.readings if _kind_of(one) == kind]
        overall = [one for one in readings if one.leaf is None] or readings
        figures = [figure_of(one) for one in sorted(overall, key=lambda one: one.kind == "other")]
        if kind == "mpc_leaves":
            offsets = [one for one in readings if "Backlash" not in one.name] or readings
            largest = max(offsets, key=lambda one: abs(one.value))
            figures.insert(0, Figure("Largest leaf offset", abs(largest.value), "mm", largest.threshold))
        failed = sorted((one for one in readings if not one.passed), key=lambda one: one.leaf is None)
        reasons = [
            f"{one.label}: {one.text}, and the limit is {one.limit_text}." for one in map(figure_of, failed)
        ]
        columns = {
            "performance_check": replace(check, readings=tuple(readings)),
            "figures": figures,
            "verdict": Verdict.FAILED if failed else Verdict.PASSED,
            "summary": _summary(reasons, figures),
        }
        yield Series.of(kind, check.energy), columns
