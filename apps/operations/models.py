from pathlib import Path

from django.db import models
from django.utils import timezone
from typing_extensions import TypedDict

from apps.core.records import RecordField


class Details(TypedDict, total=False):
    """What a backup or check found, with only the keys that apply. The trail and ``verify --json`` repeat it."""

    # A backup's
    path: str
    size_bytes: int
    lost: list[str]
    public_key: str
    # A backup's to the backup folder
    disk: dict[str, int]
    on_data_disk: bool
    holds_clear_backups: bool
    # A check's
    head: str
    damaged: list[str]
    repaired: list[str]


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
    details = RecordField(Details, default=Details)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["kind", "-id"])]

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}"

    @property
    def result(self) -> str:
        """Its outcome in sentences. For a backup, they also say what restoring it will need."""
        sentences = [self.problem or self.summary]
        if path := self.details.get("path"):
            if "disk" in self.details:  # only a backup to the backup folder has this
                sentences.append(f"That file alone does not restore: copy all of {Path(path).parent}")
            key = self.details.get("public_key")
            sentences.append(
                f"It is encrypted to the key that ends in {key[-8:]}"
                if key
                else "It holds patients' data and is not encrypted"
            )
        return ". ".join(sentences) + "."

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
