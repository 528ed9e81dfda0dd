import secrets

from django.conf import settings
from django.db import models
from django.utils import timezone

from apps.core.access import Can
from apps.core.db import append_only, frozen
from apps.core.records import RecordField
from apps.jobs.models import Job


class Export(models.Model):
    """A request for an audit pack or a research table. Its job adds the files, which are then kept."""

    class Kind(models.TextChoices):
        PACK = "pack", "Audit pack"
        RESEARCH = "research", "Research table"

    NEEDS = {"pack": Can.AUDIT, "research": Can.PHYSICS}  # to make one, or to download it

    kind = models.CharField(max_length=10, choices=Kind)
    since = models.DateField(null=True)  # a pack's period, both days included
    until = models.DateField(null=True)
    purpose = models.TextField(blank=True)
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    requested_at = models.DateTimeField(default=timezone.now)
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    summary = models.TextField(blank=True)
    files = RecordField(dict[str, str], default=dict)  # hashes by name

    class Meta:
        ordering = ["-id"]
        triggers = [frozen("kind", "since", "until", "purpose", "requested_by", "requested_at")]

    def __str__(self) -> str:
        return f"{self.get_kind_display().lower()} {self.pk}"


def new_secret() -> str:
    return secrets.token_hex(32)


class PseudonymKey(models.Model):
    """The one key of the research table's pseudonyms. It is in the database, so a restored backup gives the same."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    secret = models.CharField(max_length=64, default=new_secret)

    class Meta:
        triggers = append_only()
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_pseudonym_key")]

    def __str__(self) -> str:
        return "pseudonym key"
