"""A machine's month, as its page shows it and its report prints it. It names no patient."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import cached_property
from statistics import fmean
from typing import Any

from django.db.models import Avg, Count, F, Max, Min, Q, QuerySet
from django.db.models.functions import Abs
from django.utils import timezone
from django.utils.text import get_text_list

from apps.audit.models import Signature
from apps.audit.selectors import signatures_of
from apps.audit.services import digest
from apps.deliveries.models import Field, FieldVerdict
from apps.machines.models import Machine, technique_choices
from apps.predictions.models import RATE_COLUMNS
from apps.registry.models import ModelVersion
from apps.trends import leaves, selectors
from apps.trends.metrics import METRICS, during, measured_points, scored
from apps.trends.models import Section, SignedMonth, Span
from apps.trends.periods import period_of
from apps.trends.selectors import Selection
from ml_engine.criteria import Criteria

MOST_FINDINGS = 40
LIMITS = {
    "Leaf RMS (mm)": ("leaf_rms_tolerance_mm", "leaf_rms_action_mm"),
    "Leaf 95th (mm)": ("leaf_p95_tolerance_mm", "leaf_p95_action_mm"),
    "Bank offset (mm)": ("bank_offset_tolerance_mm", "bank_offset_action_mm"),
    "MU error (%)": ("mu_tolerance_percent", "mu_action_percent"),
    "Log gamma (%)": ("gamma_tolerance_percent", "gamma_action_percent"),
}


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


class Month:
    def __init__(self, machine: Machine, day: date) -> None:
        self.machine = machine
        self.selection = Selection(*period_of(day, Span.MONTH), machine)
        self.name = f"{day:%Y-%m}"
        self.meaning = f"Reviewed the month {self.name}"
        self.fields: QuerySet[Field] = self.selection.points(METRICS["holds"])

    def _deliveries(self) -> Section:
        verdicts = {verdict.value: Count("pk", filter=Q(verdict=verdict)) for verdict in FieldVerdict}
        figures = self.fields.values_list("technique", "energy").annotate(
            n=Count("pk"),
            **verdicts,
            leaf=Avg("leaf_rms_mm"),
            worst_leaf=Max("leaf_rms_mm"),
            most_holds=Max("holds"),
            worst_mu=Max(Abs("mu_error_percent")),
            complexity=Avg("mcs"),
        )
        header = [
            "Technique",
            "Energy",
            "Fields",
            *FieldVerdict.labels,
            "Leaf RMS, mean (mm)",
            "Leaf RMS, worst (mm)",
        ]
        rows = [
            [technique_choices()[technique], energy, *(_rounded(value, 3) for value in values)]
            for technique, energy, *values in figures.order_by("technique", "energy")
        ]
        header += ["Most holds", "Worst MU error (%)", "Mean MCS"]
        return Section("Deliveries", header, rows, (3, 2, 2, 2, 2.7, 2.7, 2.4, 2, 2, 2, 2, 2))

    def _predicted(self) -> Section:
        period = during(
            "field__delivered_at", self.selection.since, self.selection.until, timezone.get_current_timezone()
        )
        figures = {
            f"{column}_{name}": function(column)
            for column in RATE_COLUMNS.values()
            for name, function in (("n", Count), ("mean", Avg), ("low", Min))
        }
        found: Any = (
            scored().filter(period, field__machine=self.machine).values("version").annotate(**figures)
        )
        rows = []
        for row in found.order_by("version"):
            version = ModelVersion.objects.defer("card", "files").get(pk=row["version"])
            then = version.transitions.filter(at__date__lte=self.selection.until).last()
            status = then.get_status_display() if then else "Not commissioned"
            for label, column in RATE_COLUMNS.items():
                if count := row[f"{column}_n"]:
                    rates = [round(row[f"{column}_{name}"], 2) for name in ("mean", "low")]
                    rows.append([str(version), status, str(Criteria.from_label(label)), count, *rates])
        header = ["Model version", "Status then", "Criteria", "Fields", "Mean (%)", "Lowest (%)"]
        return Section("Predicted passing rates", header, rows, (4, 2.7, 4.3, 1.3, 1.5, 1.5))

    def _measured(self) -> Section:
        found = defaultdict(list)
        for one in self.selection.within(measured_points()).defer("comment").order_by("id"):
            of = "Whole plans" if one.is_whole_plan else "Single fields"
            found[one.criteria_text, one.device or "Not stated", of].append(one)
        rows = []
        for series, results in sorted(found.items()):
            rates, verdicts = (
                [one.pass_rate for one in results],
                Counter(one.get_verdict_display() for one in results),
            )
            limits = {
                f"{r.tolerance_percent:g} / {r.action_percent:g} at {r.limit_criteria}" for r in results
            }
            lowest = min(results, key=lambda one: one.pass_rate).rate_text.rstrip("%")
            outcome = "; ".join(f"{words}: {count}" for words, count in sorted(verdicts.items()))
            rows.append([*series, round(fmean(rates), 1), lowest, outcome, "; ".join(sorted(limits))])
        header = ["Criteria", "Device", "Of", "Mean (%)", "Lowest (%)", "Results", "Tolerance / action (%)"]
        return Section("Measured passing rates", header, rows, (3, 2, 2, 1.5, 1.5, 3, 3))

    def _findings(self) -> Section:
        found = self.fields.filter(verdict__in=[FieldVerdict.ACTION, FieldVerdict.TOLERANCE])
        rows = [
            [
                f"{timezone.localtime(one.delivered_at):%Y-%m-%d %H:%M}",
                one.pk,
                one.get_verdict_display(),
                one.reason,
            ]
            for one in found.order_by("verdict", "delivered_at", "id")[:MOST_FINDINGS]
        ]
        some = f": the first {MOST_FINDINGS} of {found.count():,}" if len(rows) == MOST_FINDINGS else ""
        return Section(
            f"Findings{some}", ["Delivered", "Field no.", "Level", "Finding"], rows, (2.3, 1.3, 2, 8)
        )

    def _drift(self) -> Section:
        # Nothing that later days change, or a signature would lapse by itself.
        found = selectors.warnings_in(self.selection).order_by("first_day", "bank", "pair")
        rows = [[one.leaf, str(one.first_day)] for one in found]
        return Section("Drift warnings", ["Leaf", "Drifting since"], rows)

    def _services(self) -> Section:
        events = selectors.services_in(self.selection)
        rows = [[str(event.day), event.get_kind_display(), event.description] for event in events]
        return Section("Service events", ["Day", "Kind", "Description"], rows, (1, 2, 6))

    def _limits(self) -> Section:
        values = [F(f"detail__limits__{name}") for pair in LIMITS.values() for name in pair]
        rows = [
            [
                technique_choices()[technique],
                *(f"{a} / {b}" for a, b in zip(limits[::2], limits[1::2], strict=True)),
            ]
            for technique, *limits in self.fields.order_by().values_list("technique", *values).distinct()
        ]
        return Section(
            "Limits that the fields were held to: tolerance / action", ["Technique", *LIMITS], sorted(rows)
        )

    @cached_property
    def current(self) -> list[Section]:
        """The tables from what is stored now, which is what a new signature would cover."""
        parts = (
            self._deliveries,
            self._drift,
            self._services,
            self._predicted,
            self._measured,
            self._findings,
        )
        return [part() for part in (*parts, self._limits)]

    @cached_property
    def evidence(self) -> str:
        """The fingerprint of the current tables, which a signature is bound to."""
        return digest([self.machine.pk, self.name, [(one.heading, one.rows) for one in self.current]])

    @cached_property
    def signatures(self) -> list[Signature]:
        return list(signatures_of(self.machine).filter(meaning=self.meaning))

    @cached_property
    def _changed_since_signed(self) -> dict[str, Section]:
        """By topic, the last signed version of each table that now differs from it."""
        signed = SignedMonth.objects.filter(signature__in=self.signatures[-1:]).first()
        now = {one.topic: (one.heading, one.rows) for one in self.current}
        then = signed.sections or [] if signed else []
        return {one.topic: one for one in then if (one.heading, one.rows) != now[one.topic]}

    @cached_property
    def sections(self) -> list[Section]:
        """The tables to show. What was signed is never replaced: a table that has changed since appears twice."""
        shown = []
        for now in self.current:
            if signed := self._changed_since_signed.get(now.topic):
                shown.append(replace(signed, heading=f"{signed.heading} (as signed)"))
                shown.append(replace(now, heading=f"{now.heading} (now, not signed)"))
            else:
                shown.append(now)
        return shown

    @cached_property
    def unfinished(self) -> str:
        """Why it cannot be signed yet, or ""."""
        if self.selection.until >= timezone.localdate():
            return "This month is not over."
        return "New fields are still being summarised." if selectors.is_behind(self.machine) else ""

    def cautions(self) -> Iterator[str]:
        if self.unfinished:
            yield self.unfinished
        if not self.current[0].rows:
            yield "No field is stored for this month, so nothing was checked."
        elif leaves.days_still_to_learn(self.machine, self.selection.until):
            yield "At the month's end the leaves had too little history for drift to be assessed."
        if self.signatures and self.signatures[-1].evidence_sha256 != self.evidence:
            topics = get_text_list(list(self._changed_since_signed), "and")
            yield f"The figures have changed since this month was last signed{f', in {topics}' if topics else ''}."
