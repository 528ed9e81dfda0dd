"""Problems that get one row on Today, however many plans they touch."""

from dataclasses import dataclass

from django.template.defaultfilters import pluralize
from django.utils import timezone

from apps.incidents.models import Incident
from apps.incidents.selectors import open_incidents
from apps.review.selectors import SharedCause, shared_causes


@dataclass(frozen=True)
class Problem:
    label: str
    tone: str
    words: str
    next_step: str
    due_words: str
    page: str  # where to put it right
    plan_count: int
    plans_page: str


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


def problems() -> list[Problem]:
    """Every open incident, whether or not a plan waits on it, and then the other causes that plans share."""
    causes = {cause.key: cause for cause in shared_causes()}
    incidents = [
        _of_incident(one, causes.pop(f"incident:{one.pk}", None), causes.pop(f"incident:{one.pk}:dose", None))
        for one in open_incidents()
    ]
    return [*incidents, *map(_of_cause, causes.values())]
