import pytest

from apps.scans import services
from apps.scans.models import ScanSet


@pytest.fixture
def add(machine, run_jobs):
    def add(data, answers=None, **facts):
        scan_set = ScanSet(**{"name": "Set", "machine": machine} | facts)
        found = services.import_scan_file(data, "a.mcc", scan_set=scan_set, answers=answers)
        run_jobs()
        return ScanSet.objects.get(pk=found.scan_set.pk)

    return add
