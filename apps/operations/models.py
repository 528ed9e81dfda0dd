from django.db import models
from django.utils import timezone


class Chore(models.Model):
    """A backup or a check, once it has ended."""

    class Kind(models.TextChoices):
        BACKUP = "backup"
        CHECK = "check"

    kind = models.CharField(max_length=10, choices=Kind)
    started_at = models.DateTimeField("started")
    finished_at = models.DateTimeField("finished", default=timezone.now)
    summary = models.TextField(blank=True)
    problem = models.TextField(blank=True)  # names no patient, since it is mailed
    details = models.JSONField(default=dict)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["kind", "-id"])]

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}"

    @property
    def outcome(self) -> str:
        return "Failed" if self.problem else "Done"

    @property
    def tone(self) -> str:
        return "bad" if self.problem else "good"


class Tick(models.Model):
    """When the scheduler was last heard, which takes beat, the broker and a worker all working."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    at = models.DateTimeField()

    def __str__(self) -> str:
        return f"tick at {self.at}"
