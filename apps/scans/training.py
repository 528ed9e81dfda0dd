"""Starting to train a clinic's model."""

from collections.abc import Iterable

from apps.accounts.models import User
from apps.registry.models import Run, Task
from apps.registry.training import start_run
from apps.scans.model_kind import Options
from apps.scans.models import ScanSet
from apps.scans.services import checked
from ml_engine.errors import InputError


def start(user: User, detector: str, scan_sets: Iterable[ScanSet]) -> Run:
    from apps.scans.review import Review

    pairs = [
        (one, other) for scan_set in scan_sets for one, other in Review(checked(scan_set)).pairs(detector)
    ]
    if not pairs:
        raise InputError(
            f"These sets pair no raw {detector} profile with a diamond's or diode's of the same set-up."
        )
    return start_run(user, Task.DECONVOLUTION, Options(detector=detector, pairs=pairs))
