"""A field's figures, each with its unit, its limits, and its usual range on the same linac."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from apps.deliveries import selectors
from apps.deliveries.models import Field, FieldVerdict
from ml_engine.delivery.complexity import COMPLEXITY_METRICS
from ml_engine.delivery.faults import JAWS, Part
from ml_engine.delivery.results import FieldSummary

PEERS_WITHIN = timedelta(days=90)
MOST_PEERS, FEWEST_PEERS = 200, 5
USUAL_PERCENTILES = (5, 95)
COMPLEXITY_MEANINGS = {
    "mu_per_gy": "More is more modulated.",
    "mcs": "From 0 to 1, where 1 is an open field.",
    "leaf_sequence_variability": "From 0 to 1, where 1 is a straight bank.",
    "aperture_area_variability": "From 0 to 1, where 1 is an opening that never changes.",
    "small_aperture_5mm": "From 0 to 1. Small gaps are the hardest to calculate.",
    "edge_per_mm": "The length of leaf sides for each unit of open area.",
    "irregularity": "1 for a circle, and 1.27 for a square.",
}

Reading = Callable[[FieldSummary], float | None]


@dataclass(frozen=True)
class Metric:
    name: str
    value: str  # with its unit
    usual: str  # empty while too few fields are like it
    note: str  # its limits, or what it means
    tone: str = ""  # only if it is itself past a limit


class Metrics:
    def __init__(self, field: Field) -> None:
        self.field, self.summary, self.limits = field, field.detail.summary, field.detail.limits
        days = (field.delivered_at - PEERS_WITHIN, field.delivered_at + PEERS_WITHIN)
        alike = selectors.fields().filter(
            machine=field.machine_id,
            technique=field.technique,
            delivered_at__range=days,
            whole=True,
            verdict=FieldVerdict.CLEAN,
        )
        rows = list(alike.exclude(pk=field.pk).values_list("beam", "shape", "detail__summary")[:MOST_PEERS])
        self.peers = [summary for _, _, summary in rows]
        # A beam is as complex at each fraction, so it counts once.
        self.peer_beams = list({(beam, shape): summary for beam, shape, summary in rows}.values())

    def _tone(self, *codes: str) -> str:
        levels = [one.level for one in self.summary.findings if one.code in codes]
        return Field.TONES[levels[0]] if levels else ""

    def _metric(
        self, name: str, read: Reading, unit: str, digits: int, limits: Sequence[float | None], tone: str
    ) -> Iterator[Metric]:
        """``limits`` are its tolerance and its action level, or None where it has none."""
        if (value := read(self.summary)) is not None:
            named = zip(("tolerance", "action level"), limits, strict=True)
            note = ", ".join(f"{what} {limit:g}{unit}" for what, limit in named if limit is not None)
            usual = _usual(self.peers, read, digits)
            yield Metric(name, f"{value:z.{digits}f}{unit}", usual and usual + unit, note.capitalize(), tone)

    @property
    def delivery(self) -> list[Metric]:
        """What the linac did, against what it aimed for."""
        limits = self.limits
        gamma = limits.gamma_tolerance_percent, limits.gamma_action_percent
        angle = limits.angle_tolerance_deg, limits.angle_action_deg
        mu = limits.mu_tolerance_percent, limits.mu_action_percent
        rms = limits.leaf_rms_tolerance_mm, limits.leaf_rms_action_mm
        p95 = limits.leaf_p95_tolerance_mm, limits.leaf_p95_action_mm
        gamma_name = f"Log gamma at {limits.criteria.label}{'' if self.summary.whole else ', of this part'}"
        rows: list[tuple[str, Reading, str, int, Sequence[float | None], str]] = [
            ("MU error", lambda one: one.mu_error_percent, "%", 2, mu, "mu"),
            (gamma_name, lambda one: one.part_gamma, "%", 1, gamma, "log_gamma"),
            ("Worst leaf, RMS error", lambda one: one.leaf_rms_mm, " mm", 3, rms, "leaf_rms"),
            ("Worst leaf, 95th percentile error", lambda one: one.leaf_p95_mm, " mm", 3, p95, "leaf_p95"),
            ("Gantry, RMS error", lambda one: one.gantry_error_deg, "°", 2, angle, "gantry"),
            ("Collimator, RMS error", lambda one: one.collimator_error_deg, "°", 2, angle, "collimator"),
            ("Couch, RMS error", lambda one: one.couch_error_deg, "°", 2, angle, "couch"),
            ("Beam holds", lambda one: one.holds, "", 0, (limits.holds_tolerance, None), "holds"),
        ]
        found = [one for *row, code in rows for one in self._metric(*row, self._tone(code))]  # type: ignore[arg-type, call-arg]
        return found + [one for side in range(len(JAWS)) for one in self._jaw(side)]

    def _jaw(self, side: int) -> Iterator[Metric]:
        part, detail = Part("jaw", side), self.field.detail
        tone = next((Field.TONES[fault.level] for fault in detail.faults if fault.part == part), "")
        limits = self.limits.jaw_tolerance_mm, self.limits.jaw_action_mm
        name = f"{part.name(detail.pairs)}, RMS error"
        return self._metric(name, lambda one: one.jaw_errors_mm.get(JAWS[side]), " mm", 2, limits, tone)

    @property
    def against_plan(self) -> list[Metric]:
        """How far what the linac aimed for lies from the stored plan."""
        limits = self.limits
        return [
            metric
            for name, key, unit, limit, code in (
                ("Leaves", "leaf_mm", " mm", limits.plan_position_mm, "plan_leaves"),
                ("Jaws", "jaw_mm", " mm", limits.plan_position_mm, "plan_jaws"),
                ("Gantry", "gantry_deg", "°", limits.plan_angle_deg, "plan_gantry"),
                ("Collimator", "collimator_deg", "°", limits.plan_angle_deg, "plan_collimator"),
                ("Couch", "couch_deg", "°", limits.plan_couch_deg, "plan_couch"),
            )
            for metric in self._metric(
                f"{name}: difference from the plan", _of_plan(key), unit, 2, (None, limit), self._tone(code)
            )
        ]

    @property
    def differs_from_plan(self) -> bool:
        return any(one.code.startswith("plan_") and one.code != "plan_gamma" for one in self.summary.findings)

    @property
    def complexity(self) -> list[Metric]:
        found = []
        for key, name in COMPLEXITY_METRICS.items():
            if (value := self.summary.complexity.get(key)) is not None:
                digits = 0 if value >= 100 else 1 if value >= 10 else 2
                usual = _usual(self.peer_beams, _of_complexity(key), digits)
                found.append(Metric(name, f"{value:,.{digits}f}", usual, COMPLEXITY_MEANINGS.get(key, "")))
        return found


def _of_plan(key: str) -> Reading:
    return lambda summary: getattr(summary.plan, key) if summary.plan else None


def _of_complexity(key: str) -> Reading:
    return lambda summary: summary.complexity.get(key)


def _usual(peers: Sequence[FieldSummary], read: Reading, digits: int) -> str:
    if len(values := [value for peer in peers if (value := read(peer)) is not None]) < FEWEST_PEERS:
        return ""
    low, high = (f"{value:z,.{digits}f}" for value in np.percentile(values, USUAL_PERCENTILES))
    return low if low == high else f"{low} to {high}"
