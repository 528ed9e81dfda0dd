"""Whether Today can be believed. It is worked out as the page loads, so a dead scheduler cannot hide."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property, partial
from typing import Any

from django.db.models import Count, Min, OuterRef, Subquery
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone

from apps.dashboard.signals import notices_wanted
from apps.deliveries.models import Field, Log
from apps.deliveries.selectors import doubtful, other_serials
from apps.dose_checks import selectors as dose_checks
from apps.intake import selectors as intake
from apps.intake.models import Arrival, Run
from apps.intake.selectors import RUN_TOO_LONG
from apps.jobs import clock
from apps.jobs import selectors as jobs
from apps.jobs.models import Queue
from apps.machine_qa.selectors import images_of_tests, unsettled_images
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.measurements.selectors import FAILING_VERDICTS, undecided_sheets, unlinked, unpaired_images
from apps.registry.selectors import announcements
from apps.upgrades.selectors import is_catching_up, open_rereadings


@dataclass(frozen=True)
class Notice:
    """A warning at the top of Today. It names no patient, since it is also mailed."""

    text: str
    page: str = ""
    tone: str = "bad"
    is_gap: bool = True  # the worklist may be missing something because of it
    machine_id: int | None = None  # Today then shows it on that linac's line


@dataclass(frozen=True)
class Linac:
    """A machine in service, and whether its logs are arriving."""

    machine: Machine
    newest_log_at: datetime | None
    expected_day: date | None  # the latest working day whose logs should be in by now
    is_silent: bool


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{pluralize(count)}"


class Completeness:
    """Everything that could make the worklist incomplete, as a list of notices."""

    def __init__(self) -> None:
        self.clinic = clinic()
        self.due_at = intake.latest_occurrence(self.clinic.nightly_at, self.clinic.zone)

    @cached_property
    def last_run(self) -> Run | None:
        return Run.objects.filter(trigger__in=Run.OF_FOLDERS).first()

    @cached_property
    def linacs(self) -> list[Linac]:
        newest = Log.objects.filter(
            machine=OuterRef("pk"), delivered_at__lte=timezone.now() + timedelta(days=1)
        )
        machines = Machine.objects.filter(in_service=True).annotate(
            newest=Subquery(newest.order_by("-delivered_at").values("delivered_at")[:1])
        )
        # Until the run that is due has ended, yesterday's logs are not late. An evening run covers its own day.
        run = self.last_run
        is_over = run and run.finished_at and self.due_at <= run.started_at <= clock.horizon()
        is_pending = not is_over and timezone.now() - self.due_at < RUN_TOO_LONG
        covered = (
            self.due_at.astimezone(self.clinic.zone) - timedelta(days=int(is_pending), hours=17)
        ).date()
        linacs = []
        for machine in machines:
            days = (covered - timedelta(days=back) for back in range(7))
            day = next((day for day in days if day.weekday() in machine.working_days), None)
            began = day and datetime.combine(day, time(), self.clinic.zone)
            linacs.append(
                Linac(
                    machine, machine.newest, day, not machine.newest or bool(began and machine.newest < began)
                )
            )
        return linacs

    def _of_folders(self) -> Iterator[Notice]:
        folders, runs = list(intake.watched()), reverse("intake:runs")
        if not folders:
            yield Notice("No folder is watched, so nothing is read at night.", tone="warn")
        overdue = set(intake.overdue_folders())
        for folder in folders:
            whose = f"The folder of {folder.machine}" if folder.machine else f"The folder {folder}"
            notice = partial(Notice, page=runs, machine_id=folder.machine_id)
            if folder.problem:
                stop = "" if folder.problem.endswith("?") else "."
                yield notice(f"{whose} was not read in full: {folder.problem}{stop}")
            elif not folder.read_at:
                yield notice(f"{whose} has not been read yet.", tone="warn")
            elif folder in overdue:
                yield notice(
                    f"{whose} is overdue: it was last read on {self.clinic.time_text(folder.read_at)}."
                )
        if (run := self.last_run) and run.problems and not any(folder.problem for folder in folders):
            yield Notice("The last run failed.", run.get_absolute_url())
        if oldest := Run.objects.filter(finished_at=None).last():
            is_stuck = clock.age(oldest.started_at) > RUN_TOO_LONG
            text = f"A run that began on {self.clinic.time_text(oldest.started_at)} has not finished."
            yield Notice(text, oldest.get_absolute_url(), "bad" if is_stuck else "info")

    def _of_linacs(self) -> Iterator[Notice]:
        for linac in self.linacs:
            if linac.is_silent:
                since = (
                    f"since {self.clinic.time_text(linac.newest_log_at)}" if linac.newest_log_at else "yet"
                )
                text = f"{linac.machine} is silent: no log {since}."
                yield Notice(text, linac.machine.get_absolute_url(), machine_id=linac.machine.pk)
        by_name = {linac.machine.name: linac.machine.pk for linac in self.linacs}
        for row in other_serials():
            text = (
                f"{row['machine__name']} has {_counted(row['count'], 'log')} with the serial number"
                f" {row['serial']}, which is not its own."
            )
            page = Field(pk=row["field"]).get_absolute_url()
            yield Notice(text, page, "warn", is_gap=False, machine_id=by_name.get(row["machine__name"]))

    def _of_files(self) -> Iterator[Notice]:
        stuck = (
            intake.stuck().order_by("state").values_list("state").annotate(Count("pk"), Min("received_at"))
        )
        for state, count, oldest_at in stuck:
            oldest = self.clinic.time_text(oldest_at)
            text = f"{_counted(count, 'file')} {state} and not checked, the oldest from {oldest}."
            yield Notice(text, f"{reverse('intake:arrivals')}?state={state}", Arrival.TONES[state])
        if count := doubtful().count():
            yield Notice(
                f"{_counted(count, 'field')} with a doubtful plan link.",
                reverse("deliveries:doubtful"),
                "warn",
                False,
            )
        if count := unlinked().filter(verdict__in=FAILING_VERDICTS).count():
            yield Notice(
                f"{_counted(count, 'failed measurement')} with no known plan or beam.",
                reverse("measurements:unlinked"),
            )
        if sheets := list(undecided_sheets()):
            # A held row may be a failure that no plan knows of yet.
            rows = _counted(sum(sheet.held_rows for sheet in sheets), "imported result")
            yield Notice(
                f"{rows} not stored until someone chooses to replace the stored result or keep both.",
                sheets[0].get_absolute_url(),
                "warn",
            )
        if count := unsettled_images().count():
            text = f"{_counted(count, 'image')} of machine tests with no result, waiting for a person or an image."
            yield Notice(text, reverse("machine_qa:images", query={"unsettled": "on"}), "warn")
        of_tests = images_of_tests().values("original")
        if count := unpaired_images().filter(kind="measured").exclude(original__in=of_tests).count():
            text = f"{_counted(count, 'measured portal image')} with no predicted image to compare with."
            yield Notice(text, reverse("measurements:images"), "warn")

    def _of_workers(self) -> Iterator[Notice]:
        page, served = reverse("jobs:list"), jobs.served_queues()
        if idle := [queue.label for queue in Queue if queue not in served]:
            yield Notice(f"No worker is running for these queues: {', '.join(idle)}.", page)
        if count := jobs.failed().count():
            yield Notice(f"{_counted(count, 'background job')} failed.", f"{page}?state=failed")
        for found, words, query, tone in (
            (jobs.given_up(), "This work was given up and is still to be done", "?state=cancelled", "bad"),
            (jobs.hung(), "This work has stopped making progress", "?state=running", "bad"),
            (jobs.late(), "This work has not finished yet", "", "info"),
        ):
            if titles := list(found.order_by("title").values_list("title", flat=True).distinct()):
                yield Notice(f"{words}: {'; '.join(titles)}.", page + query, tone)

        if count := dose_checks.due().count():
            text = f"Dose is still to be calculated for {_counted(count, 'plan')}."
            yield Notice(text, page, "info", is_gap=dose_checks.is_behind())

    def _of_models(self) -> Iterator[Notice]:
        for one in announcements():
            yield Notice(one.text, one.page, one.tone, is_gap=False)

    def _of_upgrades(self) -> Iterator[Notice]:
        if is_catching_up():
            yield Notice(
                "Stored plans and files are still being checked after the upgrade.",
                reverse("jobs:list"),
                "info",
            )
        if count := open_rereadings().count():
            yield Notice(
                f"{_counted(count, 'stored file')} read differently since the upgrade.",
                reverse("upgrades:list"),
            )

    @cached_property
    def notices(self) -> list[Notice]:
        """All notices, with those that may hide something from the worklist first."""
        own = [
            *self._of_folders(),
            *self._of_linacs(),
            *self._of_files(),
            *self._of_workers(),
            *self._of_models(),
            *self._of_upgrades(),
        ]
        answers: list[Any] = notices_wanted.send(Completeness)
        others = [notice for _, answer in answers for notice in answer]
        return sorted(own + others, key=lambda notice: (not notice.is_gap, notice.tone != "bad"))

    @property
    def is_complete(self) -> bool:
        return not any(notice.is_gap for notice in self.notices)
