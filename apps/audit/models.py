"""These tables are guarded and sealed by the SQL of the migration ``seal``, which no session setting can bypass."""

from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models.functions import Upper
from django.urls import reverse
from django.utils import timezone

from apps.core.records import FreeFormField


class Entry(models.Model):
    """One event on the audit trail. All its facts are in this row, so the hash chain covers them."""

    at = models.DateTimeField("time", default=timezone.now, db_index=True)
    actor = models.TextField()  # a user name, kept as text so that nothing outside the row can change it
    action = models.TextField()
    summary = models.TextField()
    reason = models.TextField(blank=True)
    patient = models.TextField(blank=True)  # the identifier
    subject = models.TextField(blank=True)  # "plans.plan:17"
    page = models.TextField(blank=True)
    details = FreeFormField(default=dict, encoder=DjangoJSONEncoder)

    class Meta:
        ordering = ["-id"]
        indexes = [
            *(models.Index(fields=[name, "-id"]) for name in ("action", "subject")),
            *(
                models.Index(Upper(name), models.F("id").desc(), name=f"entry_{name}_any_case")
                for name in ("actor", "patient")
            ),
        ]

    def __str__(self) -> str:
        return f"Audit entry {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("audit:entry", args=[self.pk])


class Link(models.Model):
    """An entry's place in the chain. Only the database writes these, as the entry is committed."""

    sequence = models.BigIntegerField(primary_key=True)
    entry = models.OneToOneField(Entry, models.PROTECT)
    digest = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"{self.sequence}:{self.digest}"


class Signature(models.Model):
    """An electronic signature: who signed what, when and with what meaning. Its entry repeats these facts."""

    entry = models.OneToOneField(Entry, models.PROTECT)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    name = models.TextField()
    meaning = models.TextField()
    subject = models.TextField(db_index=True)
    evidence_sha256 = models.CharField(max_length=64)
    signed_at = models.DateTimeField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.name}: {self.meaning}"
