"""Problems that get one row on Today, however many plans they touch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone

from apps.incidents.models import Incident
from apps.incidents.selectors import open_incidents
from apps.machine_qa import selectors as machine_tests
from apps.machine_qa.due import Due, overdue
from apps.machine_qa.models import Result, Verdict
from apps.machines.models import Machine
from apps.review.selectors import SharedCause, shared_causes

MOST_TESTS_NAMED = 4
Row = TypeVar("Row", Result, Due)


@dataclass(frozen=True)
class Problem:
    label: str
    tone: str
    words: str
    next_step: str
    due_words: str
    page: str  # where to put it right
    plan_count: int = 0
    plans_page: str = ""


def _of_cause(cause: SharedCause) -> Problem:
    return Problem(
        cause.status.label,
        cause.tone,
        cause.words,
        cause.next_step,
        cause.due_words,
        cause.page,
        cause.plan_count,
        cause.plans_page,
    )


def _of_incident(incident: Incident, cause: SharedCause | None, misdosed: SharedCause | None) -> Problem:
    first, last = (timezone.localdate(at) for at in (incident.began_at, incident.last_seen_at))
    seen = f"on {first}" if first == last else f"from {first} to {last}"
    if count := incident.patient_count:
        seen += f", in {count} patient{pluralize(count)}"
    if misdosed:
        count = misdosed.plan_count
        seen += f". The delivered dose of {count} plan{pluralize(count)} was beyond the action limit"
    cause = cause or misdosed
    return Problem(
        "Incident",
        "bad" if misdosed else incident.tone,
        f"{incident.machine}: {incident.title}. Seen {seen}.",
        incident.next_step,
        "Before the linac treats again" if incident.is_action or misdosed else "Today",
        incident.get_absolute_url(),
        cause.plan_count if cause else 0,
        cause.plans_page if cause else "",
    )


def _by_linac(rows: Iterable[Row]) -> Iterator[tuple[Machine, list[Row]]]:
    found: dict[Machine, list[Row]] = {}
    for row in rows:
        found.setdefault(row.machine, []).append(row)
    return iter(found.items())


def _named(rows: Sequence[Result] | Sequence[Due]) -> str:
    names = list(dict.fromkeys(str(one.series) for one in rows))
    more = len(names) - MOST_TESTS_NAMED
    return ", ".join(names[:MOST_TESTS_NAMED]) + (f" and {more} more" if more > 0 else "")


def of_machine_tests() -> Iterator[Problem]:
    """At most three rows for a linac, however many of its tests they are about. Incidents have their own."""
    for verdict, rows, step in (
        (Verdict.FAILED, machine_tests.unanswered_failures(), "Review the test, and sign it"),
        (Verdict.NOT_ASSESSED, machine_tests.for_lists(machine_tests.without_verdict()), "Get it a verdict"),
    ):
        for machine, own in _by_linac(rows):
            page, words = own[0].get_absolute_url(), f"{machine}: {_named(own)}. {own[0].summary}"
            if len(own) > 1:
                query = {"machine": machine.pk, "verdict": verdict, "unsigned": "on"}
                page = reverse("machine_qa:results", query=query)
                words = f"{machine}: {_named(own)}, in {len(own):,} results."
            yield Problem(f"Machine test {verdict.label.lower()}", own[0].tone, words, step, "Today", page)
    for machine, late in _by_linac(overdue()):
        words, since = f"{machine}: {_named(late)}.", f"Since {min(one.day for one in late)}"
        page = machine_tests.page_of(machine)
        yield Problem(
            "Machine test overdue", "warn", words, f"Do the test{pluralize(len(late))}", since, page
        )


def problems() -> list[Problem]:
    """Every open incident, whether or not a plan waits on it, and then the other causes that plans share."""
    causes = {cause.key: cause for cause in shared_causes()}
    incidents = [
        _of_incident(one, causes.pop(f"incident:{one.pk}", None), causes.pop(f"incident:{one.pk}:dose", None))
        for one in open_incidents()
    ]
    return [*incidents, *of_machine_tests(), *map(_of_cause, causes.values())]
