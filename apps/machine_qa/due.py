"""When each scheduled test is due. It is worked out as it is asked for, so a dead scheduler cannot hide one."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from dateutil.relativedelta import relativedelta
from django.utils import timezone

from apps.machine_qa import selectors
from apps.machine_qa.kinds import Interval, Series
from apps.machine_qa.models import Item, Result
from apps.machines.models import Clinic, Machine
from apps.machines.selectors import clinic

SPANS: dict[str, relativedelta] = {
    Interval.DAILY: relativedelta(days=1),
    Interval.WEEKLY: relativedelta(weeks=1),
    Interval.MONTHLY: relativedelta(months=1),
    Interval.YEARLY: relativedelta(years=1),
}
RUN_TAKES = timedelta(hours=2)


@dataclass(frozen=True)
class Due:
    """Where one scheduled test of one linac stands."""

    machine: Machine
    item: Item
    last: Result | None  # the latest that passed or failed
    clinic: Clinic

    @property
    def series(self) -> Series:
        return self.item.series

    @property
    def day(self) -> date:
        """The working day by the end of which it is to be done. None is due before it was scheduled."""
        scheduled_on = self.item.scheduled_on
        assert scheduled_on
        last_on = self.last.taken_at.astimezone(self.clinic.zone).date() if self.last else scheduled_on
        day = max(scheduled_on, last_on + SPANS[self.item.interval])
        week = (day + timedelta(days) for days in range(7))
        return next((one for one in week if one.weekday() in self.machine.working_days), day)

    @property
    def overdue_at(self) -> datetime:
        """A run after midnight brings the files of the day before, so it is given the time to do so."""
        morrow, run_at = self.day + timedelta(days=1), self.clinic.nightly_at
        if run_at < time(12):
            return datetime.combine(morrow, run_at, self.clinic.zone) + RUN_TAKES
        return datetime.combine(morrow, time(), self.clinic.zone)

    @property
    def is_overdue(self) -> bool:
        return self.machine.in_service and self.overdue_at <= timezone.now()

    @property
    def is_due(self) -> bool:
        return self.machine.in_service and self.day <= timezone.localdate(timezone=self.clinic.zone)


def dues(machines: Iterable[Machine] | None = None) -> list[Due]:
    """Every scheduled test of these linacs, or of all."""
    scheduled = [
        (schedule.machine, item)
        for schedule in selectors.schedules_in_force(machines)
        for item in schedule.items
        if item.interval
    ]
    if not scheduled:
        return []
    last = selectors.latest(selectors.assessed(), [(machine.pk, item.series) for machine, item in scheduled])
    settings = clinic()
    return [Due(machine, item, last.get((machine.pk, item.series)), settings) for machine, item in scheduled]


def overdue() -> list[Due]:
    return [one for one in dues() if one.is_overdue]
