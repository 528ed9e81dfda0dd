"""The words of each mail: a subject and a body."""

from collections.abc import Sequence
from datetime import date

from django.conf import settings
from django.template.defaultfilters import pluralize

from apps.alerts.models import Alert, MailServer
from apps.dashboard.completeness import Completeness
from apps.dashboard.last_night import LastNight
from apps.dashboard.problems import of_machine_tests
from apps.intake.models import COUNT_LABELS
from apps.machines.selectors import clinic
from apps.review.selectors import worklist_counts

MAX_LINES_OF_A_KIND = 20
HEADINGS = {
    Alert.Kind.MEASUREMENT: "measurement{s} under the action limit",
    Alert.Kind.DOSE: "dose{s} beyond the action limit",
    Alert.Kind.INCIDENT: "incident{s} on a linac",
    Alert.Kind.TEST: "failed machine test{s}",
    Alert.Kind.FIELD: "field{s} at action level",
    Alert.Kind.MODEL: "doubt{s} about a model",
    Alert.Kind.RUN: "failed run{s}",
    Alert.Kind.LINAC: "silent linac{s}",
}
NO_PATIENT_NOTE = "This mail names no patient. The links ask you to log in."


def _site() -> str:
    return (MailServer.objects.values_list("site", flat=True).first() or "").rstrip("/")


def _counted(count: int, words: str) -> str:
    return f"{count:,} {words.format(s=pluralize(count))}"


def _letter(subject: str, *paragraphs: Sequence[str]) -> tuple[str, str]:
    ending = [f"Today: {_site()}/", f"{clinic()}. {NO_PATIENT_NOTE}"]
    body = "\n\n".join("\n".join(lines) for lines in (*paragraphs, ending) if lines)
    return f"QA {subject}{' (simulated)' if settings.DEMO else ''}", body


def alert(alerts: Sequence[Alert]) -> tuple[str, str]:
    """The subject and body of a mail that lists these alerts by kind."""
    site, headings, paragraphs = _site(), [], []
    for kind in Alert.Kind:
        if not (own := [one for one in alerts if one.kind == kind]):
            continue
        headings.append(_counted(len(own), HEADINGS[kind]))
        lines = [f"- {one.text}\n  {site}{one.page}" for one in own[:MAX_LINES_OF_A_KIND]]
        if more := len(own) - len(lines):
            lines.append(f"- And {more:,} more.")
        paragraphs.append([f"{headings[-1]}:", *lines])
    return _letter(f"alert: {', '.join(headings)}", *paragraphs)


def digest(day: date) -> tuple[str, str]:
    """The subject and body of the morning digest."""
    completeness, site = Completeness(), _site()
    believable = (
        "Complete: every folder was read, and no file is waiting or rejected."
        if completeness.is_complete
        else "INCOMPLETE: the worklist may be missing something."
    )
    notices = [
        f"- {notice.text}" + (f"\n  {site}{notice.page}" if notice.page else "")
        for notice in completeness.notices
    ]
    waiting = {status: count for status, count in worklist_counts().items() if count}
    worklist = [f"- {status.label}: {count:,}" for status, count in waiting.items()]
    last_run = ["No run has read the folders yet."]
    if run := completeness.last_run:
        night = LastNight(completeness).counts
        counts = [f"- {label}: {night[name]:,}" for name, label in COUNT_LABELS.items() if night[name]]
        last_run = [f"Last run, {clinic().time_text(run.started_at)}: {run.outcome.lower()}.", *counts]
    linacs = [
        f"- {linac.machine}: {clinic().time_text(linac.newest_log_at) if linac.newest_log_at else 'none'}"
        + (" (silent)" if linac.is_silent else "")
        for linac in completeness.linacs
    ]
    tests = [f"- {one.words}\n  {site}{one.page}" for one in of_machine_tests()]
    gap = "" if completeness.is_complete else "INCOMPLETE, "
    return _letter(
        f"digest {day}: {gap}{_counted(sum(waiting.values()), 'plan{s}')} waiting",
        [believable, *notices],
        ["Worklist:", *worklist] if worklist else ["No plan is waiting."],
        tests and ["Machine tests:", *tests],
        last_run,
        linacs and ["Newest log:", *linacs],
    )


def test() -> tuple[str, str]:
    """The subject and body of a test mail."""
    return _letter("test mail", ["The morning digest and the alerts will reach this address."])
