"""A fitted beam is a registry ``ModelVersion``: see ``cards.py``. These are the rows around it."""

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only
from apps.core.records import RecordField, release_field
from apps.registry.models import ModelVersion
from apps.scans.models import ScanSet
from ml_engine.commissioning.results import Validation
from ml_engine.patient.calibration import CtCalibration


class BeamState(models.TextChoices):
    COMMISSIONED = "commissioned", "Commissioned"
    SUSPENDED = "suspended", "Suspended"
    GENERIC = "generic", "Generic"


class ScanComparison(models.Model):
    """A beam held against a scan set that it was not fitted to, as that set then was."""

    version = models.ForeignKey(ModelVersion, models.PROTECT, related_name="+")
    scan_set = models.ForeignKey(ScanSet, models.PROTECT, related_name="+")
    revision = models.PositiveIntegerField()
    validation = RecordField(Validation)  # empty if the set holds nothing of this beam
    problem = models.TextField(blank=True)  # what it holds of this beam that could not be compared
    release = release_field()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = append_only()
        constraints = [models.UniqueConstraint("version", "scan_set", "revision", name="one_scan_comparison")]

    def __str__(self) -> str:
        return f"{self.version} against {self.scan_set}"


class CtTable(models.Model):
    """One version of a scanner's CT calibration. The newest for a scanner and tube voltage is the one in force."""

    scanner = models.CharField(max_length=300, blank=True)  # blank: any scanner without a table of its own
    kvp = models.PositiveSmallIntegerField(null=True)  # none: any voltage without a table of its own
    curve = RecordField(CtCalibration, null=True)  # none: the table was withdrawn
    reason = models.TextField()
    set_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    set_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"CT calibration {self.pk}, for {self.applies_to}"

    def get_absolute_url(self) -> str:
        return reverse("beams:ct_table", args=[self.pk])

    @property
    def applies_to(self) -> str:
        return f"{self.scanner or 'any other scanner'}{f' at {self.kvp} kV' if self.kvp else ''}"
