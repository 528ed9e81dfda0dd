"""Why a field may be risky: how it differs from the clinic's others, and how those like it measured.

These describe the field, not the inside of the network.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apps.deliveries.selectors import fields as deliveries
from apps.measurements import selectors as measurements
from apps.measurements.models import Measurement
from apps.plans.models import Beam
from apps.predictions.rows import PredictedField
from ml_engine.delivery.complexity import COMPLEXITY_METRICS
from ml_engine.gpr.ranges import technique_name

REFERENCE_FIELDS = 1000  # the latest
MIN_REFERENCE_FIELDS = 20
UNUSUAL_SHARE = 0.05
SHOWN = 4
SIMILARITY_METRICS = (
    "mu",
    "mcs",
    "mean_area_mm2",
    "union_area_mm2",
    "mean_gap_mm",
    "edge_per_mm",
    "leaf_travel_mm",
)


@dataclass(frozen=True)
class Unusual:
    """A complexity metric in which a field lies beyond nearly all of the clinic's others."""

    label: str
    value: float
    typical: float
    beyond: float  # the share of the other fields that it lies beyond

    def __str__(self) -> str:
        side = "higher" if self.value > self.typical else "lower"
        value, typical = (
            f"{number:,.0f}" if number >= 100 else f"{number:.3g}" for number in (self.value, self.typical)
        )
        return f"{self.label}: {value}, {side} than {int(100 * self.beyond)}% of them (typically {typical})"


class Explanation:
    """Compares one predicted field with the clinic's other fields of its technique."""

    def __init__(self, row: PredictedField) -> None:
        self.row, beam, field = row, row.prediction.beam, row.prediction.field
        subject = beam or field
        assert subject
        self.plan_id, self.technique = subject.plan_id, subject.technique
        self.has_plan = bool(beam or (field and field.beam_id))
        self.metrics: dict[str, float] = (
            subject.complexity if isinstance(subject, Beam) else subject.detail.summary.complexity
        )

    @property
    def technique_name(self) -> str:
        return technique_name(self.technique)

    @cached_property
    def others(self) -> list[dict[str, float]]:
        """The metrics of the clinic's other fields of this technique."""
        rows, column = (
            (Beam.objects.all(), "complexity")
            if self.has_plan
            else (deliveries(), "detail__summary__complexity")
        )
        rows = rows.filter(technique=self.technique).exclude(plan_id=self.plan_id).order_by("-id")
        return list(rows.values_list(column, flat=True)[:REFERENCE_FIELDS])

    @property
    def can_compare(self) -> bool:
        return len(self.others) >= MIN_REFERENCE_FIELDS

    @cached_property
    def unusual(self) -> list[Unusual]:
        found = []
        for key, label in COMPLEXITY_METRICS.items():
            values = np.array([one[key] for one in self.others if key in one])
            if (value := self.metrics.get(key)) is not None and len(values) >= MIN_REFERENCE_FIELDS:
                # A log's metric differs from its plan's in the last digits, which is nothing unusual.
                slack = 0.01 * abs(value) + 1e-6
                beyond = max(np.mean(values < value - slack), np.mean(values > value + slack))
                if beyond >= 1 - UNUSUAL_SHARE:
                    found.append(Unusual(label, value, float(np.median(values)), float(beyond)))
        return sorted(found, key=lambda one: -one.beyond)[:SHOWN]

    @cached_property
    def similar(self) -> list[Measurement]:
        """The worst result of each of the plans whose beams are nearest to this field, nearest first."""
        results = measurements.comparable_results([self.row.limits.criteria]).exclude(plan_id=self.plan_id)
        beams = Beam.objects.filter(
            technique=self.technique, plan__in=results.values("plan"), not_scorable=""
        )
        rows = list(beams.order_by("-id").values_list("pk", "plan_id", "complexity")[:REFERENCE_FIELDS])
        keys = [key for key in SIMILARITY_METRICS if key in self.metrics]
        if not (rows and keys):
            return []
        table = np.log(
            [[one[key] + 1e-3 for key in keys] for one in (self.metrics, *(row[2] for row in rows))]
        )
        distance = (((table[1:] - table[0]) / (table.std(axis=0) + 0.05)) ** 2).sum(axis=1)
        nearest = [rows[index][:2] for index in np.argsort(distance)[: 10 * SHOWN]]
        results = results.filter(plan__in={plan_id for _, plan_id in nearest}).select_related("plan__machine")
        worst_first, found = sorted(results, key=lambda one: one.pass_rate), dict[int, Measurement]()
        for beam_id, plan_id in nearest:
            for one in worst_first:
                if one.plan_id == plan_id and one.beam_id in (beam_id, None):
                    found.setdefault(plan_id, one)
        return list(found.values())[:SHOWN]

    @property
    def lines(self) -> list[str]:
        """The explanation in sentences. They go in one patient's chart, so they name no other plan."""
        beside = f"{self.row.name}, beside {len(self.others)} other fields of its technique"
        lines = [f"{beside}. {one}." for one in self.unusual]
        if self.similar:
            rates = ", ".join(one.rate_text for one in self.similar)
            lines.append(
                f"The plans most like {self.row.name} measured {rates} at {self.row.limits.rate_criteria}."
            )
        return lines
