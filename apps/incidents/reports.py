"""An incident as a PDF."""

from django.http import HttpResponse

from apps.audit.reports import finish
from apps.core.access import Request
from apps.core.pdf import Report, when
from apps.incidents.dossier import Dossier
from apps.incidents.models import Entry


def _entry_text(entry: Entry) -> str:
    withdrawal = getattr(entry, "withdrawal", None)
    if not withdrawal:
        return entry.text
    return f"WITHDRAWN by {withdrawal.by} on {when(withdrawal.at)} ({withdrawal.text}): {entry.text}"


def incident_pdf(request: Request, dossier: Dossier) -> HttpResponse:
    incident = dossier.incident
    report = Report(f"Incident {incident.pk}", f"{incident.machine}: {incident.title}")
    if incident.is_open:
        report.notice(f"This incident is open. {dossier.why_reopened}")
    report.facts(
        [
            ("State", incident.get_state_display()),
            ("First seen", when(incident.began_at)),
            ("Last seen", when(incident.last_seen_at)),
            *([("Leaf trend", dossier.drift.error.capitalize())] if dossier.drift else []),
            ("Patients touched", incident.patient_count),
        ]
    )
    if dossier.of_tests:
        report.heading("Failed machine tests")
        rows = [[when(one.seen_at), one.error, one.answer] for one in dossier.of_tests]
        report.table(["Done", "Test", "Repeat"], rows, [3, 6, 8])
    report.heading("Plans delivered with the fault")
    report.table(
        ["Patient", "Plan", "When", "Fields", "Worst error", "Change in dose"],
        [
            [
                one.plan.patient_identifier or "Not named",
                one.plan.label,
                one.fractions.capitalize() + (", not signed for" if one.is_new else ""),
                one.field_count,
                one.worst.error,
                one.dose_change,
            ]
            for one in dossier.plans
        ],
        [3, 3, 3, 1.5, 3, 7],
    )
    report.heading("Services of the linac")
    report.table(
        ["Day", "Kind", "Description", "Recorded by"],
        [[one.day, one.get_kind_display(), one.description, one.recorded_by] for one in dossier.services],
        [2, 2, 7, 3],
    )
    report.heading("History")
    report.table(
        ["Time", "By", "Entry", "Text"],
        [[when(one.at), one.by, one.get_kind_display(), _entry_text(one)] for one in dossier.entries],
        [3, 3, 3, 8],
    )
    standing = [one.signature for one in dossier.entries if one.signature and not hasattr(one, "withdrawal")]
    return finish(request, report, standing, f"incident-{incident.pk}")
