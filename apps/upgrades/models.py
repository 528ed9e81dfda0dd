from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.db import frozen
from apps.plans.models import Plan


class Rereading(models.Model):
    """A stored file that today's reader reads differently. What was stored stays until a physicist acts."""

    kind = models.CharField(max_length=20)  # a key of checks.CHECKS
    subject_id = models.BigIntegerField()
    title = models.TextField("file")
    page = models.TextField()  # where it can be put right
    differences = ArrayField(models.TextField())
    plans = models.ManyToManyField(Plan, related_name="+")  # whose evidence may be wrong
    found_at = models.DateTimeField("found", default=timezone.now)
    closed_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    closed_at = models.DateTimeField("closed", null=True)
    reason = models.TextField(blank=True)

    class Meta:
        ordering = [models.F("closed_at").desc(nulls_first=True), "id"]
        triggers = [frozen("kind", "subject_id", "differences", "found_at")]
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "subject_id"], condition=models.Q(closed_at=None), name="one_open_rereading"
            )
        ]

    def __str__(self) -> str:
        return f"rereading {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("upgrades:rereading", args=[self.pk])
