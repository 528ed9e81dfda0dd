from typing import Any, Literal

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.records import RecordField
from apps.deliveries.models import Log
from apps.machines.models import Machine


class Folder(models.Model):
    """A folder that we read and never write to."""

    path = models.CharField(
        max_length=1000, help_text="As the intake worker sees it. Subfolders are read too."
    )
    machine = models.ForeignKey(
        Machine,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="folders",
        help_text="The linac whose logs it holds. A folder of plans or scans needs none.",
    )
    watched = models.BooleanField("read it every night", default=True)
    read_at = models.DateTimeField("last read", null=True, editable=False)
    problem = models.TextField(blank=True, editable=False)  # at the last reading
    # Subfolders that have lost all their files, as "a/b/"; the folder itself is "". They can name patients.
    missing = RecordField(list[str], default=list, editable=False)
    withdrawn_at = models.DateTimeField("withdrawn", null=True, editable=False)
    withdrawn_reason = models.TextField(blank=True, editable=False)

    class Meta:
        ordering = ["path"]
        constraints = [
            models.UniqueConstraint(
                fields=["path"], name="folder_once", condition=models.Q(withdrawn_at=None)
            ),
            models.CheckConstraint(
                name="withdrawn_folder_unwatched",
                condition=models.Q(withdrawn_at=None) | models.Q(watched=False),
            ),
        ]

    def __str__(self) -> str:
        return self.path

    def get_absolute_url(self) -> str:
        return reverse("intake:folder", args=[self.pk])


class SeenFile(models.Model):
    """A file's size and time when it was taken. It is not read again while they stay the same."""

    folder = models.ForeignKey(Folder, models.CASCADE, related_name="+", db_index=False)
    name = models.TextField()
    size_bytes = models.BigIntegerField()
    modified_ns = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["folder", "name"], name="file_seen_once")]

    def __str__(self) -> str:
        return f"seen file {self.pk}"


COUNT_LABELS = {
    "received": "Files received",
    "treatment_fields": "Treatment fields",
    "predicted": "Fields scored",
    "imaging_logs": "Imaging logs",
    "other_files": "Plans and other files",
    "duplicates": "Duplicates",
    "waiting": "Waiting",
    "rejected": "Rejected",
    "rejected_earlier": "Rejected earlier, still unresolved",
    "unchanged_files": "Unchanged files",
    "ignored_files": "Skipped files",
}
CountName: Any = Literal[tuple(COUNT_LABELS)]


class Run(models.Model):
    """One batch of intake: a reading of the folders, an upload, a DICOM export or a retry."""

    class Trigger(models.TextChoices):
        NIGHTLY = "nightly"
        MANUAL = "manual", "Run now"
        COMMAND = "command"
        UPLOAD = "upload"
        DICOM = "dicom", "DICOM"
        RETRY = "retry"

    OF_FOLDERS = (Trigger.NIGHTLY, Trigger.MANUAL, Trigger.COMMAND)

    trigger = models.CharField(max_length=10, choices=Trigger)
    by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    started_at = models.DateTimeField("started", default=timezone.now)
    finished_at = models.DateTimeField("finished", null=True)
    counts = RecordField(dict[CountName, int], default=dict)  # when it finished; see selectors.counts
    problems = RecordField(list[str], default=list)  # why it failed, in words

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["trigger", "-id"]),
            models.Index(fields=["id"], name="run_open", condition=models.Q(finished_at=None)),
        ]

    def __str__(self) -> str:
        return f"run {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("intake:run", args=[self.pk])

    @property
    def group(self) -> str:
        """The group that the run's jobs are queued in."""
        return f"run:{self.pk}"

    @property
    def outcome(self) -> str:
        if not self.finished_at:
            return "Running"
        return "Failed" if self.problems else "Files rejected" if self.counts.get("rejected") else "Finished"

    @property
    def tone(self) -> str:
        return {"Running": "info", "Failed": "bad", "Files rejected": "warn", "Finished": "good"}[
            self.outcome
        ]


class Arrival(models.Model):
    """A file, or a log with its sidecar or partner, and what became of it."""

    # Kinds that no importer has.
    PACKED = "packed"
    UNKNOWN = "unknown"

    class State(models.TextChoices):
        RECEIVED = "received"
        STORED = "stored"
        IMAGING = "imaging", "Imaging log"
        DUPLICATE = "duplicate"
        UNPACKED = "unpacked"
        SKIPPED = "skipped"
        WAITING = "waiting"
        REJECTED = "rejected"
        REPLACED = "replaced", "Taken again later"
        DISMISSED = "dismissed"

    STUCK = (State.WAITING, State.REJECTED)
    TONES = {"received": "info", "stored": "good", "waiting": "warn", "rejected": "bad"}

    run = models.ForeignKey(Run, models.PROTECT, related_name="arrivals")
    folder = models.ForeignKey(Folder, models.PROTECT, null=True, related_name="+", db_index=False)
    machine = models.ForeignKey(Machine, models.PROTECT, null=True, related_name="+", db_index=False)
    archive = models.ForeignKey("self", models.PROTECT, null=True, related_name="members", db_index=False)
    kind = models.CharField(max_length=30, default=UNKNOWN)  # its importer's
    name = models.TextField("file")  # the first of its files
    files = RecordField(dict[str, str], default=dict)  # stored hashes by name; empty if it could not be taken
    file_time = models.DateTimeField(default=timezone.now)
    received_at = models.DateTimeField("received", default=timezone.now)
    state = models.CharField(max_length=10, choices=State, default=State.RECEIVED)
    cause = models.TextField(blank=True)
    log = models.ForeignKey(Log, models.PROTECT, null=True, related_name="+", db_index=False)
    page = models.TextField(blank=True)  # of what it became

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["folder", "name"]),
            models.Index(fields=["state", "-id"]),
            models.Index(fields=["kind", "-id"], name="arrival_kind"),
            models.Index(fields=["archive"], name="arrival_member", condition=~models.Q(archive=None)),
        ]

    def __str__(self) -> str:
        return f"file {self.pk}"  # its name may be a patient's

    def get_absolute_url(self) -> str:
        return reverse("intake:arrival", args=[self.pk])

    @property
    def tone(self) -> str:
        return self.TONES.get(self.state, "neutral")
