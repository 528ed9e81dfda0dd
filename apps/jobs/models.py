from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.records import FreeFormField, RecordField


class Queue(models.TextChoices):
    INTAKE = "intake", "Intake"  # sees the watched folders
    CPU = "cpu", "CPU"  # forks, so never runs torch or LightGBM
    ML = "ml", "ML"
    DOSE = "dose", "Dose"  # at a low priority, so that findings and predictions never wait behind it


class Job(models.Model):
    """A piece of background work. This row is the truth; the broker only says when to look at it."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    UNFINISHED = (State.QUEUED, State.RUNNING)
    TONES = {"queued": "neutral", "running": "info", "done": "good", "failed": "bad", "cancelled": "warn"}

    kind = models.CharField(max_length=100)
    title = models.CharField(max_length=200)
    queue = models.CharField(max_length=10, choices=Queue)
    arguments = FreeFormField(default=dict)
    group = models.CharField(max_length=50, blank=True, db_index=True)  # inherited by the jobs it starts
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True)
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    attempts = models.PositiveSmallIntegerField(default=0)
    cancel_asked = models.BooleanField(default=False)
    progress = models.FloatField(default=0)
    message = models.TextField(blank=True)
    error = models.TextField(blank=True)
    result = FreeFormField(null=True, blank=True)
    created_at = models.DateTimeField("created", default=timezone.now)
    sent_at = models.DateTimeField(null=True, blank=True)
    started_at = models.DateTimeField("started", null=True, blank=True)
    reported_at = models.DateTimeField(null=True, blank=True)  # its latest progress
    finished_at = models.DateTimeField("finished", null=True, blank=True)

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["state", "-id"], name="job_not_done", condition=~models.Q(state="done"))
        ]

    def __str__(self) -> str:
        return f"job {self.pk} ({self.title})"

    def get_absolute_url(self) -> str:
        return reverse("jobs:detail", args=[self.pk])

    @property
    def is_finished(self) -> bool:
        return self.state not in self.UNFINISHED

    @property
    def is_optional(self) -> bool:
        """Whether it can be given up for good; see ``handlers.job``."""
        from apps.jobs.handlers import HANDLERS

        return self.kind not in HANDLERS or HANDLERS[self.kind].optional

    @property
    def tone(self) -> str:
        return self.TONES[self.state]


class Worker(models.Model):
    """A worker's heartbeat."""

    name = models.CharField(max_length=300, primary_key=True)
    queues = RecordField(list[str])
    device = models.CharField(max_length=100)
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class Standby(models.Model):
    """While this one row exists the installation is paused, as a restored copy is: it takes no files in."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    since = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"paused since {self.since}"
