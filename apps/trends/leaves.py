"""A machine's leaf histories, and the warnings that stand."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
from django.db.models import Count, QuerySet
from django.utils import timezone

from apps.incidents.models import OPEN_STATES, Incident
from apps.machines.limits import LimitBook
from apps.machines.models import Machine, ServiceEvent
from apps.machines.selectors import clinic, service_events, today
from apps.trends.models import DriftWarning, LeafDay, errors_mm
from ml_engine.delivery.faults import Part, bank_names, leaf_numbers
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.technique import TECHNIQUES
from ml_engine.trends.drift import LEARNING_DAYS, History, offset_limit_mm
from ml_engine.trends.leaves import motion_of


def open_warnings() -> QuerySet[DriftWarning]:
    drifting = DriftWarning.objects.filter(state=DriftWarning.State.OPEN, machine__in_service=True)
    return drifting.select_related("machine")


def without_incident() -> list[DriftWarning]:
    """The open warnings without an open incident, as when a leaf drifts on after its return to use."""
    if not (warnings := list(open_warnings())):
        return []
    taken_up = set(Incident.objects.filter(state__in=OPEN_STATES).values_list("machine", "part"))
    return [one for one in warnings if (one.machine_id, Part.of_mlc(one.bank, one.pair).key) not in taken_up]


def mlc_services(machine: Machine) -> list[date]:
    done = service_events().filter(machine=machine, kind=ServiceEvent.Kind.MLC, day__lte=today())
    return sorted(set(done.values_list("day", flat=True)))


def leaf_limits(book: LimitBook, machine: Machine, motion: str) -> Limits:
    """The limits of the technique that has the tightest leaf offset, among those with this motion."""
    each = (
        book.delivery(machine.pk, key, machine.log_format) for key in TECHNIQUES if motion_of(key) == motion
    )
    return min(each, key=offset_limit_mm)


def _daily_limits(machine: Machine, motion: str, days: Iterable[date]) -> list[Limits]:
    """Limits apply from the day on which they were set."""
    sets, zone = list(machine.limit_sets.all()), clinic().zone
    set_on = [timezone.localdate(one.set_at, zone) for one in sets]
    counts = [bisect_right(set_on, day) for day in days]
    limits = {count: leaf_limits(LimitBook(sets[:count]), machine, motion) for count in set(counts)}
    return [limits[count] for count in counts]


def histories(machine: Machine, first: date, last: date) -> list[History]:
    """A machine's daily leaf errors in this period, with one history for each motion and size of MLC."""
    last = min(last, today() + timedelta(days=1))  # a log from a wrong clock must not pass for the newest
    days = LeafDay.objects.filter(machine=machine, day__range=(first, last)).order_by("day")
    found: dict[tuple[str, int], dict[date, bytes]] = defaultdict(dict)
    for motion, pairs, day, errors in days.values_list("motion", "pairs", "day", "errors"):
        found[motion, pairs][day] = bytes(errors)
    return [
        History(motion, list(own), errors_mm(list(own.values()), pairs), _daily_limits(machine, motion, own))
        for (motion, pairs), own in found.items()
    ]


def days_still_to_learn(machine: Machine, on: date) -> int:
    """Treatment days until the first leaf can be judged, at the start or after an MLC service."""
    serviced = max((day for day in mlc_services(machine) if day <= on), default=date.min)
    days = LeafDay.objects.filter(machine=machine, day__gt=serviced, day__lte=on)
    counts = days.values("motion", "pairs").annotate(n=Count("*")).values_list("n", flat=True)
    return max(LEARNING_DAYS - max(counts, default=0), 0)


def of_usual_mlc(found: list[History]) -> list[History]:
    """Leaves out the stray logs of an MLC with another number of leaves."""
    longest = max(found, key=lambda history: len(history.days), default=None)
    return [one for one in found if longest and one.summaries_mm.shape[-1] == longest.summaries_mm.shape[-1]]


@dataclass(frozen=True, eq=False)
class LeafMap:
    days: list[date]
    errors_mm: np.ndarray  # (bank, pair, day); NaN where a leaf was not in use

    @property
    def banks(self) -> dict[str, np.ndarray]:
        """Each bank's (leaf, day) by its title, with the leaves in the order of the vendor's numbers."""
        pairs = self.errors_mm.shape[1]
        step = 1 if leaf_numbers(pairs)[0] == 1 else -1
        return {
            f"Bank {name}": mm[::step] for name, mm in zip(bank_names(pairs), self.errors_mm, strict=True)
        }


def leaf_map(found: list[History], statistic: int) -> LeafMap:
    """Each leaf's largest daily median among the motions, so that one motion cannot water down another."""
    days = sorted({day for history in found for day in history.days})
    columns = {day: index for index, day in enumerate(days)}
    largest_mm = np.full((len(days), *found[0].summaries_mm.shape[2:]), np.nan, np.float32)
    for history in found:
        where, own_mm = [columns[day] for day in history.days], history.summaries_mm[:, statistic]
        keep = np.isnan(own_mm) | (np.abs(largest_mm[where]) > np.abs(own_mm))
        largest_mm[where] = np.where(keep, largest_mm[where], own_mm)
    return LeafMap(days, largest_mm.transpose(1, 2, 0))
