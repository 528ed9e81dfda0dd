"""Services of a model's machines, and whether it has been checked against measurements since."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from django.db.models import QuerySet

from apps.machines.models import ServiceEvent
from apps.machines.selectors import clinic, service_events, today
from apps.measurements import selectors as measurements
from apps.measurements.models import ABSOLUTE, COURSE_IN_DOUBT
from apps.predictions import in_use
from apps.registry.models import ModelVersion

PLANS_AFTER_SERVICE = 4  # the fewest in which drift can show


@dataclass(frozen=True)
class MlcService:
    """An MLC service on one of a model's machines, and how many plans have been measured since."""

    event: ServiceEvent
    known_at: datetime  # from when a signer could see that it had been done
    done_by: datetime  # what was measured from then on shows the serviced MLC
    plans_since: int  # measured, and not learned from

    @property
    def is_checked(self) -> bool:
        return self.plans_since >= PLANS_AFTER_SERVICE

    def __str__(self) -> str:
        then = (
            f"{self.plans_since} plans have been measured since. Read how they compare before you sign."
            if self.is_checked
            else f"Before it is signed for that machine, measure {PLANS_AFTER_SERVICE} plans there that it has "
            f"predicted. It has {self.plans_since} since the service."
        )
        return f"{self.event}: the leaves may no longer behave as it learned. {then}"


def since_training(version: ModelVersion) -> QuerySet[ServiceEvent]:
    """The services of a model's machines during or after the period that it learned from, latest first."""
    facts = in_use.facts(version)
    assert facts.claim
    machines = {group["machine"] for group in facts.claim.ranges.groups} - {""}
    began = facts.learned_from.astimezone(clinic().zone).date() if facts.learned_from else date.min
    return (
        service_events().filter(machine__in=machines, day__range=(began, today())).select_related("machine")
    )


def _first_recorded_at(event: ServiceEvent) -> datetime:
    """Putting only its description right does not make a service news again."""
    same = (event.machine_id, event.kind, event.day)
    while (earlier := event.supersedes) and (earlier.machine_id, earlier.kind, earlier.day) == same:
        event = earlier
    return event.recorded_at


def mlc_services(version: ModelVersion, compared_plans: list[int]) -> list[MlcService]:
    """The MLC services that bear on a model. ``compared_plans`` and its test plans count as checks since."""
    found, zone = [], clinic().zone
    unseen = [*compared_plans, *in_use.facts(version).test_plans]
    results = measurements.current().filter(ABSOLUTE, ~COURSE_IN_DOUBT, plan__in=unseen)
    for event in since_training(version).filter(kind=ServiceEvent.Kind.MLC):
        start, recorded_at = datetime.combine(event.day, time(), zone), _first_recorded_at(event)
        end = start + timedelta(days=1)
        # A result of the same day may be from before the work, unless that had been recorded as done.
        done_by = recorded_at if start <= recorded_at < end else end
        since = results.filter(plan__machine=event.machine_id, measured_at__gte=done_by)
        plans = since.order_by().values("plan").distinct().count()
        found.append(MlcService(event, max(start, recorded_at), done_by, plans))
    return found
