from typing import Any
from zoneinfo import ZoneInfo

from apps.core.db import same_clock_time
from apps.registry.models import ModelStatus, ModelVersion
from apps.scans.models import Scan, ScanSet
from apps.scans.services import reopen


def reopen_sets(version: ModelVersion, **kwargs: Any) -> None:
    """Reopen every set that a model corrected, when that model is suspended."""
    if version.status == ModelStatus.SUSPENDED:
        corrected = Scan.objects.filter(current=True, correction__model=version)
        reopen(ScanSet.objects.filter(pk__in=corrected.values("file__scan_set")))


def keep_clock_times(old: ZoneInfo, new: ZoneInfo, **kwargs: Any) -> None:
    """A scanner states the time on its clock and no zone, so its scans follow a correction of the clinic's."""
    Scan.objects.update(measured_at=same_clock_time("measured_at", old, new))
