"""A machine's month, as its page shows it and its report prints it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property
from statistics import fmean
from typing import Any

from django.db.models import Avg, Count, F, Max, Min, Q, QuerySet, TextChoices
from django.db.models.functions import Abs
from django.utils import timezone
from django.utils.text import get_text_list

from apps.audit.models import Signature
from apps.audit.selectors import signatures_of
from apps.audit.services import digest
from apps.deliveries.models import Field, FieldVerdict
from apps.deliveries.wording import causes
from apps.dose_checks.models import CheckVerdict, DeliveredVerdict
from apps.dose_checks.selectors import checks, current_doses
from apps.incidents.models import OF_TESTS
from apps.incidents.selectors import in_period
from apps.machines.models import Machine, technique_choices
from apps.predictions.models import RATE_COLUMNS
from apps.registry.models import ModelVersion
from apps.trends import leaves, machine_tests, outcomes, selectors
from apps.trends.machine_tests import FAILED_TESTS, TESTS
from apps.trends.metrics import METRICS, during, measured_points, moments, scored
from apps.trends.models import Section, SignedMonth, Span
from apps.trends.periods import period_of
from apps.trends.selectors import Selection
from ml_engine.criteria import Criteria
from ml_engine.delivery.faults import leaf_name
from ml_engine.trends.leaves import dicom_leaf_name

MOST_FINDINGS = 40
UNSIGNED_COLUMNS = "Columns marked * show how things stand today, and are no part of a signature."
DOSE_CHECKS, DELIVERED_DOSE = "Dose checks", "Delivered dose"
FINDINGS, DOSE_FINDINGS, INCIDENTS = "Findings", "Dose findings", "Incidents"
# Tables that a signature of an earlier release may lack.
ADDED_LATER = {DOSE_CHECKS, DELIVERED_DOSE, DOSE_FINDINGS, INCIDENTS, TESTS, FAILED_TESTS}
OUTCOMES = {
    FINDINGS: outcomes.of_fields,
    DOSE_FINDINGS: outcomes.of_doses,
    INCIDENTS: outcomes.of_incidents,
    FAILED_TESTS: machine_tests.with_outcomes,
}
LIMITS = {
    "Leaf RMS (mm)": ("leaf_rms_tolerance_mm", "leaf_rms_action_mm"),
    "Leaf 95th (mm)": ("leaf_p95_tolerance_mm", "leaf_p95_action_mm"),
    "Bank offset (mm)": ("bank_offset_tolerance_mm", "bank_offset_action_mm"),
    "MU error (%)": ("mu_tolerance_percent", "mu_action_percent"),
    "Log gamma (%)": ("gamma_tolerance_percent", "gamma_action_percent"),
}


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _minute(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M}"


def _beam(is_commissioned: bool) -> str:
    return "Commissioned" if is_commissioned else "Generic"


def _counts(verdicts: type[TextChoices]) -> dict[str, Count]:
    return {f"n_{verdict}": Count("pk", filter=Q(verdict=verdict)) for verdict in verdicts.values}


def _first_of(topic: str, shown: int, count: Callable[[], int]) -> str:
    return f"{topic}: the first {MOST_FINDINGS} of {count():,}" if shown == MOST_FINDINGS else topic


class Month:
    def __init__(self, machine: Machine, day: date) -> None:
        self.machine = machine
        self.selection = Selection(*period_of(day, Span.MONTH), machine)
        self.name = f"{day:%Y-%m}"
        self.meaning = f"Reviewed the month {self.name}"
        self.fields: QuerySet[Field] = self.selection.points(METRICS["holds"])
        self.period = moments(self.selection.since, self.selection.until, timezone.get_current_timezone())
        own = Q(machine=machine, at__gte=self.period[0], at__lt=self.period[1])
        self.checks, self.doses = checks().filter(own), current_doses().filter(own)

    def _deliveries(self) -> Section:
        figures = self.fields.values_list("technique", "energy").annotate(
            n=Count("pk"),
            **_counts(FieldVerdict),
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

    def _dose_checks(self) -> Section:
        figures = self.checks.values_list("technique", "is_commissioned", "gamma_criteria").annotate(
            **_counts(CheckVerdict),
            mean=Avg("target_difference_percent"),
            largest=Max(Abs("target_difference_percent")),
            lowest=Min("gamma_pass_rate"),
        )
        rows = sorted(
            [
                technique_choices()[technique],
                _beam(is_commissioned),
                criteria,
                *(_rounded(one, 2) for one in values),
            ]
            for technique, is_commissioned, criteria, *values in figures.order_by()
        )
        header = ["Technique", "Beam model", "Gamma criteria", *CheckVerdict.labels]
        header += ["Target, mean (%)", "Target, largest (%)", "Gamma, lowest (%)"]
        return Section(DOSE_CHECKS, header, rows, (3, 3.2, 4, 1.6, 2.3, 2, 1.8, 2, 2, 2))

    def _delivered_dose(self) -> Section:
        figures = self.doses.values_list("technique", "is_commissioned", "in_water").annotate(
            **_counts(DeliveredVerdict), mean=Avg("target_percent"), largest=Max(Abs("worst_percent"))
        )
        rows = sorted(
            [
                technique_choices()[technique],
                _beam(is_commissioned),
                "Water cylinder" if in_water else "CT",
                *(_rounded(one, 2) for one in values),
            ]
            for technique, is_commissioned, in_water, *values in figures.order_by()
        )
        header = ["Technique", "Beam model", "Calculated in", *DeliveredVerdict.labels]
        header += ["Target, mean change (%)", "Largest change (%)"]
        return Section(DELIVERED_DOSE, header, rows, (3, 3.2, 3, 1.8, 2.3, 2.3, 2.3, 2.5, 2.3))

    def _finding_words(self, field: Field) -> str:
        if self._keeps_dicom_names or not field.detail.faults:
            return field.reason
        return f"{'; '.join(causes(field, field.detail))}."

    def _findings(self) -> Section:
        found = self.fields.filter(verdict__in=[FieldVerdict.ACTION, FieldVerdict.TOLERANCE])
        first = found.select_related("detail").defer("detail__model_input", "detail__signature")
        rows = [
            [_minute(one.delivered_at), one.pk, one.get_verdict_display(), self._finding_words(one)]
            for one in first.order_by("verdict", "delivered_at", "id")[:MOST_FINDINGS]
        ]
        header = ["Delivered", "Field no.", "Level", "Finding"]
        return Section(_first_of(FINDINGS, len(rows), found.count), header, rows)

    def _dose_findings(self) -> Section:
        levels = [CheckVerdict.ACTION, CheckVerdict.TOLERANCE]  # a fraction's are spelt alike
        kinds: dict[str, Any] = {
            outcomes.CHECK: self.checks.filter(verdict__in=levels),
            outcomes.FRACTION: self.doses.filter(verdict__in=levels),
        }
        found = sorted(
            (verdict, _minute(at), kind, pk, sentence)
            for kind, own in kinds.items()
            for verdict, at, pk, sentence in own.order_by("verdict", "at", "pk").values_list(
                "verdict", "at", "pk", "sentence"
            )[:MOST_FINDINGS]
        )
        rows = [[at, pk, kind, sentence] for _, at, kind, pk, sentence in found[:MOST_FINDINGS]]
        heading = _first_of(DOSE_FINDINGS, len(rows), lambda: sum(own.count() for own in kinds.values()))
        return Section(heading, ["Time", "No.", "Of", "Finding"], rows)

    def _incidents(self) -> Section:
        # Neither its worst error nor its state, which later days change.
        # Old tests that are imported later are listed as failed tests, and undo no signature of the months between.
        found = in_period(*self.period, self.machine).exclude(
            part__startswith=OF_TESTS, opened_at__gte=self.period[1]
        )
        rows = [
            [_minute(began_at), pk, name]
            for began_at, pk, name in found.values_list("began_at", "pk", "name")
        ]
        return Section(INCIDENTS, ["First seen", "No.", "Part"], rows)

    def _drift(self) -> Section:
        # Nothing that later days change, or a signature would lapse by itself.
        found = selectors.warnings_in(self.selection).order_by("first_day", "bank", "pair")
        name = dicom_leaf_name if self._keeps_dicom_names else leaf_name
        rows = [[name(one.bank, one.pair, one.pairs), str(one.first_day)] for one in found]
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
            self._incidents,
            lambda: machine_tests.summary(self.machine, *self.period),
            lambda: machine_tests.failures(*self.period, self.machine),
            self._drift,
            self._services,
            self._dose_checks,
            self._delivered_dose,
            self._predicted,
            self._measured,
            self._findings,
            self._dose_findings,
            self._limits,
        )
        return [part() for part in parts]

    def fingerprint(self, sections: list[Section]) -> str:
        return digest([self.machine.pk, self.name, [(one.heading, one.rows) for one in sections]])

    @cached_property
    def evidence(self) -> str:
        """The fingerprint of the current tables, which a signature is bound to."""
        return self.fingerprint(self.current)

    @cached_property
    def signatures(self) -> list[Signature]:
        return list(signatures_of(self.machine).filter(meaning=self.meaning))

    @cached_property
    def _as_signed(self) -> list[dict[str, Section]]:
        """Each signature's tables by topic. One of release 0.1.0 may have none."""
        stored = dict(SignedMonth.objects.filter(signature__in=self.signatures).values_list("pk", "sections"))
        return [{one.topic: one for one in stored.get(signature.pk) or []} for signature in self.signatures]

    @property
    def _keeps_dicom_names(self) -> bool:
        """Whether it was first signed when leaves went by DICOM's names. New words must not undo a signature."""
        return bool(self.signatures) and INCIDENTS not in self._as_signed[0]

    @cached_property
    def signed_tables_now(self) -> list[Section]:
        """The current tables, without those that did not exist when it was last signed."""
        lacking = ADDED_LATER - self._as_signed[-1].keys() if self.signatures else set()
        return [one for one in self.current if one.topic not in lacking]

    @property
    def has_changed_since_signed(self) -> bool:
        return bool(self.signatures) and self.signatures[-1].evidence_sha256 != self.fingerprint(
            self.signed_tables_now
        )

    @cached_property
    def _changed_since_signed(self) -> dict[str, Section]:
        """By topic, the last signed version of each table that now differs from it."""
        now = {one.topic: (one.heading, one.rows) for one in self.current}
        then = self._as_signed[-1] if self.signatures else {}
        return {topic: one for topic, one in then.items() if (one.heading, one.rows) != now[topic]}

    @cached_property
    def sections(self) -> list[Section]:
        """The tables to show. What was signed is never replaced: a table that has changed since appears twice."""
        shown = []
        for now in self.current:
            if signed := self._changed_since_signed.get(now.topic):
                versions = [(signed, " (as signed)"), (now, " (now, not signed)")]
            else:
                versions = [(now, "" if now in self.signed_tables_now else " (not signed)")]
            with_outcomes = OUTCOMES.get(now.topic, lambda section: section)
            shown += [replace(with_outcomes(one), heading=one.heading + end) for one, end in versions]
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
        if self.has_changed_since_signed:
            topics = get_text_list(list(self._changed_since_signed), "and")
            yield f"The figures have changed since this month was last signed{f', in {topics}' if topics else ''}."
