"""The audit pack: how QA was done in a period, as a PDF and as a spreadsheet."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

from django.db.models import Count, F, Q
from django.utils import timezone

from apps.audit import chain
from apps.audit.reports import ended
from apps.core.exports import spreadsheet
from apps.core.pdf import Report, when
from apps.incidents.models import CLOSING
from apps.incidents.selectors import entries_in_force, in_period
from apps.machine_qa import selectors as tests
from apps.machine_qa.models import Schedule
from apps.machines.limits import changes_of
from apps.machines.models import LimitSet, Machine
from apps.machines.selectors import clinic
from apps.plans.models import Plan
from apps.policy import selectors as policies
from apps.predictions.models import floored
from apps.registry.models import Transition
from apps.reports.models import Export
from apps.reports.overrides import overrides
from apps.review.selectors import started_between
from apps.trends import machine_tests
from apps.trends.metrics import moments
from apps.trends.models import Section, Span
from apps.trends.month import Month
from apps.trends.periods import period_of
from ml_engine.progress import Progress

MOST_PRINTED = 500  # rows of one table in the PDF; the spreadsheet holds all
# A plan counts only on a record of its check, never for want of a warning.
CHECKED_FIRST = Q(treated_unchecked=False, checked_at__isnull=False, checked_at__lte=F("first_treated_at"))


def _when(moment: datetime | None) -> str | None:
    return when(moment) if moment else None


def _named(plan: Plan | None, patient_identifier: str = "") -> list[str | None]:
    return [plan.patient_identifier or None, plan.label] if plan else [patient_identifier or None, None]


def _share(part: int, whole: int) -> str:
    """Rounded down, so that only all of them read as 100%."""
    return f"{floored(100 * part / whole)}%"


class Pack:
    """Each method gives one table."""

    def __init__(self, since: date, until: date, progress: Progress) -> None:
        self.since, self.until, self.progress = since, until, progress
        self.start, self.end = moments(since, until, timezone.get_current_timezone())
        self.started = started_between(self.start, self.end)

    def checked_first(self) -> Section:
        counts = self.started.values_list("plan__machine__name").order_by("plan__machine__name")
        rows: list[list[Any]] = [
            [machine or "No machine", started, checked]
            for machine, started, checked in counts.annotate(
                n=Count("pk"), k=Count("pk", filter=CHECKED_FIRST)
            )
        ]
        if rows:
            rows.append(["All machines", *(sum(row[column] for row in rows) for column in (1, 2))])
        header = ["Machine", "Plans first treated", "Checked before that", "Share"]
        return Section(
            "Checked before the first fraction", header, [[*row, _share(row[2], row[1])] for row in rows]
        )

    def treated_unchecked(self) -> Section:
        late = self.started.exclude(CHECKED_FIRST).order_by("first_treated_at", "pk")
        rows = [
            [
                *_named(one.plan),
                one.plan.machine,
                _when(one.first_treated_at),
                _when(one.checked_at) or "Not yet",
                one.get_status_display(),
            ]
            for one in late.iterator()
        ]
        header = ["Patient ID", "Plan", "Machine", "First treated", "Checked", "Status now"]
        return Section("Treated before they were checked", header, rows, (2, 2, 2, 3, 3, 3))

    def overrides(self) -> Section:
        rows = [
            [when(one.at), *_named(one.plan, one.patient_identifier), one.what, one.by, one.reason]
            for one in overrides((self.start, self.end))
        ]
        header = ["Time", "Patient ID", "Plan", "What", "By", "Reason"]
        return Section("Overrides", header, rows, (2, 2, 2, 4.5, 2, 5))

    def _months(self) -> Iterator[Month]:
        """Each machine's months with deliveries or tests that lie at least partly in the period, and are over."""
        day, machines = self.since, list(Machine.objects.all())
        while day <= self.until and (last := period_of(day, Span.MONTH)[1]) < timezone.localdate():
            self.progress(
                0.5 * (day - self.since).days / ((self.until - self.since).days + 1), f"Reading {day:%Y-%m}"
            )
            for month in (Month(machine, day) for machine in machines):
                if (
                    month.fields.exists()
                    or tests.in_period(*month.period).filter(machine=month.machine).exists()
                ):
                    yield month
            day = last + timedelta(days=1)

    def months(self) -> tuple[Section, Section]:
        """Those that no signature covers as they are now, and the others."""
        unsigned: list[list[Any]] = []
        signed: list[list[Any]] = []
        for month in self._months():
            if not month.signatures:
                unsigned.append([month.name, month.machine, "Never signed"])
                continue
            last = month.signatures[-1]
            if month.has_changed_since_signed:
                words = f"Its figures have changed since {last.name} signed it on {when(last.signed_at)}"
                unsigned.append([month.name, month.machine, words])
            else:
                signed.append([month.name, month.machine, last.name, when(last.signed_at)])
        return (
            Section("Unsigned months", ["Month", "Machine", "State"], unsigned, (1, 2, 6)),
            Section("Signed months", ["Month", "Machine", "Signed by", "Time"], signed, (1, 2, 3, 3)),
        )

    def incidents(self) -> Section:
        rows = []
        for one in in_period(self.start, self.end):
            state = one.get_state_display()
            closing = entries_in_force(one).filter(kind__in=CLOSING).select_related("by").last()
            if closing and not one.is_open:
                state += f": {closing.by}, {when(closing.at)}. {closing.text}"
            rows.append([one.pk, one.machine, one.title, when(one.began_at), one.patient_count, state])
        header = ["No.", "Machine", "Fault", "First seen", "Patients", "State now"]
        return Section("Incidents", header, rows, (0.8, 2, 4, 2, 1.5, 6))

    def machine_tests(self) -> Section:
        each = {one: machine_tests.summary(one, self.start, self.end) for one in Machine.objects.all()}
        rows = [[machine, *row] for machine, section in each.items() for row in section.rows]
        return Section(
            machine_tests.TESTS, ["Machine", *machine_tests.HEADER], rows, (2.5, *machine_tests.WIDTHS)
        )

    def failed_tests(self) -> Section:
        section = machine_tests.with_outcomes(machine_tests.failures(self.start, self.end))
        return replace(section, header=[*section.header[:-1], "Outcome now"])

    def schedules(self) -> Section:
        signed = Schedule.objects.filter(signature__signed_at__lt=self.end).select_related(
            "machine", "signature"
        )
        rows = [
            [
                when(one.signature.signed_at),
                one.machine,
                "\n".join(lines),
                when(one.applies_from),
                one.signature.name,
                one.reason,
            ]
            for one, lines in tests.schedule_changes(signed)
        ]
        header = ["Time", "Machine", "Change", "Applies from", "By", "Reason"]
        return Section("History of test schedules", header, rows, (2, 2, 6, 2, 2, 3))

    def policies(self) -> Section:
        rows = [
            [one.number, when(one.signed_at), one.signature.name, one.reason, "\n".join(one.rules.lines)]
            for one in policies.history().filter(signed_at__lt=self.end)
        ]
        header = ["No.", "Signed", "By", "Reason", "Rules"]
        return Section("History of policies", header, rows, (0.8, 2, 2, 3, 9))

    def limits(self) -> Section:
        sets = LimitSet.objects.filter(set_at__lt=self.end).select_related("machine", "set_by")
        rows = [
            [
                when(one.limits.set_at),
                f"{one.limits.machine}, {one.limits.get_technique_display() or 'all techniques'}",
                "\n".join(one.lines),
                one.limits.set_by,
                one.limits.reason,
            ]
            for one in reversed(changes_of(sets))
        ]
        return Section(
            "History of limits", ["Time", "For", "Change", "By", "Reason"], rows, (2, 2.5, 6, 2, 4)
        )

    def models(self) -> Section:
        changes = Transition.objects.filter(at__lt=self.end).select_related("version", "user")
        rows = [
            [
                when(one.at),
                f"{one.version.get_task_display()}: {one.version}",
                f"{one.get_status_display()} for {one.scope}"
                if one.signature_id
                else one.get_status_display(),
                one.user or "The platform",
                one.reason,
            ]
            for one in changes.defer("version__card", "version__files")
        ]
        return Section(
            "History of models", ["Time", "Model", "Status", "By", "Reason"], rows, (2, 4, 3.5, 2, 5)
        )


def _summary(checked: Section, *counted: Section) -> str:
    counts = " ".join(f"{one.heading}: {len(one.rows):,}." for one in counted)
    if not checked.rows:
        return f"No plan is known to have been first treated in this period. {counts}"
    _, started, in_time, share = checked.rows[-1]
    return f"Plans checked before their first fraction: {in_time:,} of {started:,} ({share}). {counts}"


def _pdf(export: Export, summary: str, sections: list[Section], check: chain.ChainCheck) -> bytes:
    report = Report("Audit pack", f"{export.since} to {export.until}")
    if check.problem:
        report.notice(f"The audit trail is not intact: {check.problem}.")
    report.text(summary)
    report.text(
        "A plan counts from its first log or treatment record. Plans of machine tests, and plans from before "
        "go-live, are left out. The histories run from the start of the installation to the end of the period."
    )
    for section in sections:
        report.heading(section.heading)
        if len(section.rows) > MOST_PRINTED:
            report.text(
                f"These are the last {MOST_PRINTED} of {len(section.rows):,}. The spreadsheet holds all."
            )
        report.table(section.header, section.rows[-MOST_PRINTED:], section.widths)
    return ended(report, str(clinic()), export.requested_by)


def make(export: Export, progress: Progress) -> tuple[str, dict[str, bytes]]:
    """The pack's summary, and its files by name."""
    assert export.since and export.until
    pack = Pack(export.since, export.until, progress)
    checked, overridden, incidents = pack.checked_first(), pack.overrides(), pack.incidents()
    unsigned, signed = pack.months()
    progress(0.6, "Checking the audit trail")
    check = chain.verify()
    state = f"Not intact: {check.problem}" if check.problem else "Intact"
    sections = [
        *(checked, pack.treated_unchecked(), overridden, unsigned, signed, incidents),
        *(pack.machine_tests(), pack.failed_tests()),
        *(pack.policies(), pack.limits(), pack.schedules(), pack.models()),
        Section(
            "Audit trail",
            ["State", "Entries checked", "Last of them"],
            [[state, check.links, check.head]],
            (3, 2, 11),
        ),
    ]
    summary = _summary(checked, overridden, unsigned, incidents)
    if check.problem:
        summary += " The audit trail is not intact."
    title = [[f"{clinic()}: audit pack, {export.since} to {export.until}"], [summary], []]
    stem = f"audit-pack-{export.since}-to-{export.until}"
    book = spreadsheet([*title, *(line for one in sections for line in one.lines)], stem, "xlsx").content
    return summary, {f"{stem}.pdf": _pdf(export, summary, sections, check), f"{stem}.xlsx": book}
