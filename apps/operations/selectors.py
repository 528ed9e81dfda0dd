import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Count, Min
from django.template.defaultfilters import filesizeformat, pluralize

from apps.alerts import selectors as mail
from apps.intake.models import Run
from apps.intake.selectors import is_behind, latest_occurrence
from apps.jobs import clock
from apps.jobs.models import Job, Queue, Worker
from apps.jobs.selectors import failed, given_up, hung, is_paused, live_workers
from apps.machines.selectors import clinic
from apps.operations.checker import holds_kept_head
from apps.operations.models import Chore, Tick
from apps.receiver import selectors as receiver
from qaplatform import home

Kind = Chore.Kind
OVERDUE_AFTER = {Kind.BACKUP: timedelta(days=2), Kind.CHECK: timedelta(days=10)}
SCHEDULER_SILENT_AFTER = timedelta(minutes=2)
LOW_DISK_BYTES = 5 * 2**30
LOW_DISK_SHARE = 0.05
SATURDAY = 5
TOPICS = (
    "audit",
    "backup",
    "check",
    "disk",
    "jobs",
    "mail",
    "paused",
    "receiver",
    "run",
    "scheduler",
    "workers",
)
Problem = tuple[str, str]  # a topic and a sentence


def installed_at() -> datetime:
    return MigrationRecorder.Migration.objects.earliest("applied").applied


def last_due_at(kind: Kind) -> datetime | None:
    """When a backup (nightly) or a check (on Saturdays) was last due, or None if it never was."""
    if not settings.BACKUP_AT:
        return None
    zone = clinic().zone
    due_at = latest_occurrence(settings.BACKUP_AT, zone)
    if kind == Kind.CHECK:
        due_at -= timedelta(days=(due_at.astimezone(zone).weekday() - SATURDAY) % 7)
    return due_at if clock.age(due_at) < clock.age(installed_at()) else None


@dataclass(frozen=True)
class Disk:
    holds: str
    free_bytes: int
    total_bytes: int

    @property
    def is_low(self) -> bool:
        return self.free_bytes < max(LOW_DISK_BYTES, LOW_DISK_SHARE * self.total_bytes)


@dataclass(frozen=True)
class QueueLoad:
    """The workers and jobs of one queue."""

    queue: Queue
    workers: int
    queued: int
    running: int
    failed: int
    waiting_since: datetime | None


class SystemStatus:
    """The platform's health, as the status page, /healthz and the metrics show it."""

    @cached_property
    def workers(self) -> list[Worker]:
        return list(live_workers().order_by("name"))

    @cached_property
    def devices(self) -> list[str]:
        return sorted({worker.device for worker in self.workers if Queue.ML in worker.queues})

    @cached_property
    def lines(self) -> list[QueueLoad]:
        jobs = (Job.objects.filter(state__in=Job.UNFINISHED) | failed()).order_by()
        groups = jobs.values_list("queue", "state").annotate(Count("pk"), Min("created_at"))
        counts = {(queue, state): count for queue, state, count, _ in groups}
        since = {queue: oldest_at for queue, state, _, oldest_at in groups if state == Job.State.QUEUED}
        return [
            QueueLoad(
                queue,
                workers=sum(queue in worker.queues for worker in self.workers),
                queued=counts.get((queue, Job.State.QUEUED), 0),
                running=counts.get((queue, Job.State.RUNNING), 0),
                failed=counts.get((queue, Job.State.FAILED), 0),
                waiting_since=since.get(queue),
            )
            for queue in Queue
        ]

    @cached_property
    def tick_at(self) -> datetime | None:
        return Tick.objects.values_list("at", flat=True).first()

    @cached_property
    def last_run(self) -> Run | None:
        return Run.objects.filter(trigger__in=Run.OF_FOLDERS, finished_at__isnull=False).first()

    @cached_property
    def last(self) -> dict[str, Chore | None]:
        """The latest backup and check, by kind."""
        return {kind: Chore.objects.filter(kind=kind).first() for kind in Kind}

    @cached_property
    def last_good(self) -> dict[str, Chore | None]:
        """The latest backup and check that succeeded, by kind."""
        good = Chore.objects.filter(problem="")
        return {
            kind: good.filter(kind=kind).first() if chore and chore.problem else chore
            for kind, chore in self.last.items()
        }

    @cached_property
    def disks(self) -> list[Disk]:
        folders = {"data": home.private_dir()}
        if (store := settings.STORAGES["default"]["OPTIONS"]["location"]) != settings.DATA_DIR / "files":
            folders |= {"originals": store} if isinstance(store, Path) and store.is_dir() else {}
        usage = {holds: shutil.disk_usage(folder) for holds, folder in folders.items()}
        disks = [Disk(holds, disk.free, disk.total) for holds, disk in usage.items()]
        # As the last backup found it: a share that hangs must not hang the pages.
        backup = self.last_good[Kind.BACKUP]
        if backup and backup.details.get("on_data_disk") is False:
            disks.append(Disk("backups", **backup.details["disk"]))
        return disks

    @cached_property
    def scheduler_is_silent(self) -> bool:
        if not self.tick_at or clock.age(self.tick_at) < SCHEDULER_SILENT_AFTER:
            return False
        # Behind a backlog, ticks expire unheard.
        newest = Job.objects.filter(queue=Queue.CPU).exclude(started_at=None).only("started_at").first()
        return not (newest and newest.started_at and clock.age(newest.started_at) < SCHEDULER_SILENT_AFTER)

    @cached_property
    def is_paused(self) -> bool:
        return is_paused()

    def own_problems(self) -> Iterator[Problem]:
        """The problems that only this app knows of. Today shows them too."""
        if self.is_paused:
            yield (
                "paused",
                (
                    "This restored copy is paused: it reads no folders, receives nothing, sends no mail and makes "
                    "no nightly backup until an administrator resumes it."
                ),
            )
        if self.scheduler_is_silent:
            yield "scheduler", "The scheduler is silent, so nothing starts by itself. Is the broker running?"
        for disk in self.disks:
            if disk.is_low:
                yield "disk", f"The disk for {disk.holds} has only {filesizeformat(disk.free_bytes)} free."
        for kind in Kind:
            last, good = self.last[kind], self.last_good[kind]
            age = clock.age(good.finished_at if good else installed_at())
            if last and last.problem:
                yield kind, f"The last {kind} failed: {last.problem}."
            elif settings.BACKUP_AT and age == timedelta.max:
                yield kind, f"The {kind} may be overdue: it is reckoned from a date in the future."
            elif settings.BACKUP_AT and age > OVERDUE_AFTER[kind]:
                yield kind, f"The {kind} is overdue: there has been none for {age.days} days."
        if not holds_kept_head():
            yield "audit", "The audit trail no longer holds its kept head: it was cut short or rebuilt."

    def _problems_of_other_apps(self) -> Iterator[Problem]:
        """The problems for which Today already has notices from other apps."""
        if idle := [line.queue.label for line in self.lines if not line.workers]:
            yield "workers", f"These queues have no worker: {', '.join(idle)}."
        if not self.tick_at:
            yield "scheduler", "The scheduler has never been heard."
        if self.last_run and self.last_run.problems:
            yield "run", "The last reading of the folders failed."
        if is_behind():
            yield "run", "A run does not end, or the nightly run has not read a folder."
        if count := hung().count():
            yield "jobs", f"{count:,} job{pluralize(count, ' has,s have')} stopped making progress."
        if count := sum(line.failed for line in self.lines) + given_up().count():
            yield (
                "jobs",
                f"{count:,} job{pluralize(count)} failed or {pluralize(count, 'was,were')} given up.",
            )
        if problem := receiver.problem():
            yield "receiver", f"The DICOM receiver is not listening. {problem}"
        if problem := mail.problem():
            yield "mail", problem

    @cached_property
    def problems(self) -> list[Problem]:
        return [*self.own_problems(), *self._problems_of_other_apps()]

    @cached_property
    def troubled(self) -> list[str]:
        """The topics of all that is wrong."""
        return sorted({str(topic) for topic, _ in self.problems})

    def cautions(self) -> Iterator[str]:
        """Weak points of the set-up, for whoever opens the status page."""
        backup = self.last_good[Kind.BACKUP]
        if not settings.BACKUP_AT:
            yield "Nightly backups and weekly checks are switched off."
        elif backup and backup.details.get("on_data_disk"):
            yield "Backups are on the same disk as the data. Set QAPLATFORM_BACKUP_DIR, or copy them elsewhere."
        if backup and backup.details.get("public_key"):
            if backup.details.get("holds_clear_backups"):
                yield "The backup folder still holds earlier backups that are not encrypted."
        elif backup and not settings.BACKUP_PUBLIC_KEY:
            yield "Backups are not encrypted. Set QAPLATFORM_BACKUP_PUBLIC_KEY before they leave this computer."
        if caution := mail.caution():
            yield caution
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_has_role(relowner, 'MEMBER') FROM pg_class WHERE oid = 'audit_entry'::regclass"
            )
            if cursor.fetchone()[0]:
                yield "The application's database role owns the audit trail, and so could alter it."

    def public(self) -> dict[str, Any]:
        """The status for /healthz. It holds only counts and times, and names no person, host or path."""
        backup, check = self.last_good[Kind.BACKUP], self.last_good[Kind.CHECK]
        return {
            "status": "degraded" if self.troubled else "ok",
            "problems": self.troubled,
            "devices": self.devices,
            "queues": {
                line.queue: {name: getattr(line, name) for name in ("workers", "queued", "running", "failed")}
                for line in self.lines
            },
            "last_run_at": self.last_run and self.last_run.finished_at,
            "last_backup_at": backup and backup.finished_at,
            "last_check_at": check and check.finished_at,
            "free_disk_bytes": {disk.holds: disk.free_bytes for disk in self.disks},
        }
