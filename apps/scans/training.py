"""Starting a clinic's model, and commissioning it."""

from collections.abc import Iterable

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.machines.models import Machine
from apps.registry import services as registry
from apps.registry.models import ModelVersion
from apps.scans import selectors
from apps.scans.models import ScanSet
from ml_engine.errors import InputError


@transaction.atomic
def start(user: User, detector: str, scan_sets: Iterable[ScanSet]) -> Job:
    from apps.scans.review import Review

    pairs = [pair for scan_set in scan_sets for pair in Review(scan_set).pairs(detector)]
    if not pairs:
        raise InputError(
            f"These sets pair no raw {detector} profile with a diamond's or diode's of the same set-up."
        )
    job = enqueue("scans.train", by=user, detector=detector, pairs=pairs)
    record(
        user,
        "scans.training_started",
        f"Started training for the {detector} on {len(pairs)} pairs",
        subject=job,
    )
    return job


def objection(version: ModelVersion) -> str | None:
    """Why this model cannot be commissioned."""
    from ml_engine.deconvolution.evaluate import fields_made_worse

    if not selectors.is_from_pairs(version):
        return "This model has not been validated on your pairs, so it is used as simulated and not commissioned."
    if worse_mm := fields_made_worse(version.card["metrics"]["fields"]):
        sizes = ", ".join(f"{size_mm:g}" for size_mm in worse_mm)
        return f"It left the penumbra worse than measured at {sizes} mm, so it cannot be commissioned."
    return None


def commission(
    user: User, version: ModelVersion, machines: Iterable[Machine], reason: str, *, seen: str
) -> None:
    if cause := objection(version):
        raise InputError(cause)
    registry.commission(user, version, {"machines": [machine.pk for machine in machines]}, reason, seen=seen)
