from dataclasses import replace
from datetime import datetime, time

import pytest

from apps.machines.models import Machine
from apps.machines.selectors import today
from apps.scans.models import ScanSet
from apps.scans.services import import_scan_file
from ml_engine.formats.scans import write_scans
from tests.engine.commissioning.tank import calculated_scans


@pytest.fixture
def twin(db):
    return Machine.objects.create(name="Linac 2", mlc="millennium120")


@pytest.fixture
def scan(run_jobs):
    """Stores simulated scans of the shipped beam. ``harder`` raises the depth doses by that share in 100 mm."""

    def scan(machine, name, day=None, harder=0.0, count=None):
        at = datetime.combine(day or today(), time(0, 0, ScanSet.objects.count()))
        scans = [
            replace(
                one,
                measured_at=at,
                signal=one.signal * (1 + harder * one.position_mm / 100 * (not one.depth_mm)),
            )
            for one in calculated_scans()[:count]
        ]
        scan_set = ScanSet(name=name, machine=machine)
        import_scan_file(write_scans(scans, "mcc"), f"{name}.mcc", scan_set=scan_set)
        run_jobs()
        return ScanSet.objects.get(pk=scan_set.pk)

    return scan
