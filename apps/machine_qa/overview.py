"""Where each linac's tests stand."""

from dataclasses import dataclass

from django.db.models import Count

from apps.incidents.models import Incident
from apps.incidents.selectors import open_incidents, sightings
from apps.machine_qa import due, holds, selectors
from apps.machine_qa.kinds import Series
from apps.machine_qa.models import Result, Verdict
from apps.machines.models import Machine
from apps.policy.selectors import in_force


@dataclass(frozen=True)
class Line:
    series: Series
    last: Result | None
    due: due.Due | None
    has_open_failure: bool  # which no pass has answered, though one may have come since

    @property
    def status(self) -> tuple[str, str]:
        """Its words and tone."""
        if self.has_open_failure or (self.last and self.last.is_failed):
            return "Failed", "bad"
        if self.due and self.due.is_overdue:
            return "Overdue", "bad"
        if self.last and self.last.verdict == Verdict.NOT_ASSESSED:
            return self.last.status, self.last.tone
        if self.due and self.due.is_due:
            return "Due", "warn"
        if not self.last:
            return "Not done yet", "unknown"
        return ("Passed", "good") if self.due else ("Last one passed", "neutral")


@dataclass(frozen=True)
class Linac:
    machine: Machine
    lines: list[Line]
    incidents: list[Incident]  # the open ones
    hold: str
    passes_to_sign: int

    @property
    def is_scheduled(self) -> bool:
        return any(line.due for line in self.lines)


def linacs() -> list[Linac]:
    machines = list(Machine.objects.order_by("-in_service", "name"))
    dues = {(one.machine.pk, one.series): one for one in due.dues()}
    done = selectors.results().order_by().values_list("machine", "kind", "energy").distinct()
    listed = sorted({*dues, *((pk, Series(*series)) for pk, *series in done)}, key=lambda one: one[1].place)
    last = selectors.latest(selectors.results(), listed)
    unanswered = (
        sightings().filter(failed_test__isnull=False, passed_test=None).values_list("failed_test", flat=True)
    )
    failed = {(one.machine_id, one.series) for one in selectors.for_lists(selectors.now_of(unanswered))}
    passes = selectors.unsigned().filter(verdict=Verdict.PASSED).order_by()
    to_sign = dict(passes.values_list("machine").annotate(Count("pk")))
    held, incidents = holds.by_machine(in_force()), list(open_incidents())
    return [
        Linac(
            machine,
            [
                Line(key[1], last.get(key), dues.get(key), key in failed)
                for key in listed
                if key[0] == machine.pk
            ],
            [one for one in incidents if one.machine == machine],
            held.get(machine.pk, ""),
            to_sign.get(machine.pk, 0),
        )
        for machine in machines
    ]
