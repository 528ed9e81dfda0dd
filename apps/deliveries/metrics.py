"""A field's figures, each with its unit, its limits, and its usual range on the same linac."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from apps.deliveries import selectors
from apps.deliveries.models import Field, FieldVerdict
from ml_engine.delivery.complexity import COMPLEXITY_METRICS
from ml_engine.delivery.faults import JAWS, Part
from ml_engine.delivery.results import FieldSummary
from ml_engine.delivery.sound_logs import SOUND_LOGS, Range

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


@dataclass(frozen=True)
class Metric:
    name: str
    value: str  # with its unit
    usual: str  # empty if it is not known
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
        self.has_peers, self.reference = len(rows) >= FEWEST_PEERS, SOUND_LOGS[field.log.format]
        # A beam is as complex at each fraction, so it counts once.
        self.peer_beams = list({(beam, shape): summary for beam, shape, summary in rows}.values())

    def _tone(self, *codes: str) -> str:
        levels = [one.level for one in self.summary.findings if one.code in codes]
        return Field.TONES[levels[0]] if levels else ""

    def _metric(
        self, name: str, key: str, unit: str, digits: int, limits: Sequence[float | None], tone: str
    ) -> Iterator[Metric]:
        """``limits`` are its tolerance and its action level, or None where it has none."""
        if (value := _read(self.summary, key)) is None:
            return
        named = zip(("tolerance", "action level"), limits, strict=True)
        note = ", ".join(f"{what} {limit:g}{unit}" for what, limit in named if limit is not None)
        usual = (
            _usual(self.peers, key) if self.has_peers else self.reference.ranges.get(key.partition(".")[0])
        )
        shown = _range_text(usual, digits) + unit if usual else ""
        yield Metric(name, f"{value:z.{digits}f}{unit}", shown, note.capitalize(), tone)

    @property
    def delivery(self) -> list[Metric]:
        """What the linac did, against what it aimed for."""
        limits, detail = self.limits, self.field.detail
        gamma = limits.gamma_tolerance_percent, limits.gamma_action_percent
        angle = limits.angle_tolerance_deg, limits.angle_action_deg
        mu = limits.mu_tolerance_percent, limits.mu_action_percent
        rms = limits.leaf_rms_tolerance_mm, limits.leaf_rms_action_mm
        p95 = limits.leaf_p95_tolerance_mm, limits.leaf_p95_action_mm
        gamma_name = f"Log gamma at {limits.criteria.label}{'' if self.summary.whole else ', of this part'}"
        found: list[Metric] = []
        for name, key, unit, digits, levels, code in (
            ("MU error", "mu_error_percent", "%", 2, mu, "mu"),
            (gamma_name, "part_gamma", "%", 1, gamma, "log_gamma"),
            ("Worst leaf, RMS error", "leaf_rms_mm", " mm", 3, rms, "leaf_rms"),
            ("Worst leaf, 95th percentile error", "leaf_p95_mm", " mm", 3, p95, "leaf_p95"),
            ("Gantry, RMS error", "gantry_error_deg", "°", 2, angle, "gantry"),
            ("Collimator, RMS error", "collimator_error_deg", "°", 2, angle, "collimator"),
            ("Couch, RMS error", "couch_error_deg", "°", 2, angle, "couch"),
            ("Beam holds", "holds", "", 0, (limits.holds_tolerance, None), "holds"),
        ):
            found += self._metric(name, key, unit, digits, levels, self._tone(code))
        tones = {fault.part: Field.TONES[fault.level] for fault in detail.faults}
        for side, jaw in enumerate(JAWS):
            part, levels = Part("jaw", side), (limits.jaw_tolerance_mm, limits.jaw_action_mm)
            name = f"{part.name(detail.pairs)}, RMS error"
            found += self._metric(name, f"jaw_errors_mm.{jaw}", " mm", 2, levels, tones.get(part, ""))
        return found

    @property
    def against_plan(self) -> list[Metric]:
        """How far what the linac aimed for lies from the stored plan."""
        limits = self.limits
        found: list[Metric] = []
        for name, key, unit, limit, code in (
            ("Leaves", "plan.leaf_mm", " mm", limits.plan_position_mm, "plan_leaves"),
            ("Jaws", "plan.jaw_mm", " mm", limits.plan_position_mm, "plan_jaws"),
            ("Gantry", "plan.gantry_deg", "°", limits.plan_angle_deg, "plan_gantry"),
            ("Collimator", "plan.collimator_deg", "°", limits.plan_angle_deg, "plan_collimator"),
            ("Couch", "plan.couch_deg", "°", limits.plan_couch_deg, "plan_couch"),
        ):
            label = f"{name}: asked for, against the plan"
            found += self._metric(label, key, unit, 2, (None, limit), self._tone(code))
        return found

    @property
    def differs_from_plan(self) -> bool:
        return any(one.code.startswith("plan_") and one.code != "plan_gamma" for one in self.summary.findings)

    @property
    def complexity(self) -> list[Metric]:
        found = []
        for key, name in COMPLEXITY_METRICS.items():
            if (value := self.summary.complexity.get(key)) is not None:
                digits = 0 if value >= 100 else 1 if value >= 10 else 2
                span = _usual(self.peer_beams, f"complexity.{key}")
                usual = _range_text(span, digits) if span else ""
                found.append(Metric(name, f"{value:,.{digits}f}", usual, COMPLEXITY_MEANINGS.get(key, "")))
        return found


def _read(summary: FieldSummary, key: str) -> float | None:
    """The figure that a key such as "holds", "plan.leaf_mm" or "complexity.mcs" names."""
    name, _, inner = key.partition(".")
    value = getattr(summary, name)
    if not inner or value is None:
        return value
    return value.get(inner) if isinstance(value, dict) else getattr(value, inner)


def _usual(peers: Sequence[FieldSummary], key: str) -> Range | None:
    if len(values := [value for peer in peers if (value := _read(peer, key)) is not None]) < FEWEST_PEERS:
        return None
    low, high = np.percentile(values, USUAL_PERCENTILES)
    return low, high


def _range_text(usual: Range, digits: int) -> str:
    low, high = (f"{value:z,.{digits}f}" for value in usual)
    return low if low == high else f"{low} to {high}"
