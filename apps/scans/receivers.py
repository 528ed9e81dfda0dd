from typing import Any

from django.db.models import F
from django.dispatch import receiver

from apps.registry.models import ModelVersion, Status
from apps.registry.signals import status_changed
from apps.scans.models import Scan, ScanSet


@receiver(status_changed)
def reopen_sets(version: ModelVersion, **kwargs: Any) -> None:
    """A suspended model is new evidence about everything that it corrected."""
    if version.status == Status.SUSPENDED:
        corrected = Scan.objects.filter(current=True, correction__model=version)
        ScanSet.objects.filter(pk__in=corrected.values("file__scan_set")).update(revision=F("revision") + 1)
