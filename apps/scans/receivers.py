from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import DateTimeField, F, Func, Value
from django.dispatch import receiver

from apps.machines.signals import zone_changed
from apps.registry.models import ModelVersion, Status
from apps.registry.signals import status_changed
from apps.scans.models import Scan, ScanSet


@receiver(status_changed)
def reopen_sets(version: ModelVersion, **kwargs: Any) -> None:
    """A suspended model is new evidence about everything that it corrected."""
    if version.status == Status.SUSPENDED:
        corrected = Scan.objects.filter(current=True, correction__model=version)
        ScanSet.objects.filter(pk__in=corrected.values("file__scan_set")).update(revision=F("revision") + 1)


@receiver(zone_changed)
def keep_clock_times(old: ZoneInfo, new: ZoneInfo, **kwargs: Any) -> None:
    """A scanner states the time on its clock and no zone, so its scans follow a correction of the clinic's."""
    on_clock = Func(Value(old.key), F("measured_at"), function="timezone", output_field=DateTimeField())
    Scan.objects.update(
        measured_at=Func(Value(new.key), on_clock, function="timezone", output_field=DateTimeField())
    )
