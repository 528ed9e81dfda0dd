import shutil
import subprocess

import pytest
from django.utils import timezone

from apps.machines.models import Clinic
from apps.measurements.services import point_doses
from ml_engine.dose_check.delivered_results import Effect
from tests.apps.trends.rows import Records, noon
from tests.simulated import fraction_of

pytestmark = pytest.mark.skipif(not shutil.which("pdftotext"), reason="poppler-utils is not installed")


def test_a_plans_report_says_how_each_thing_stands(desk, send, machine, physicist_client):
    Clinic.objects.update_or_create(defaults={"name": "St Anne's"})
    send(fraction_of(desk.simulated, leaf_offsets_mm={(1, 30): 2.0}))
    desk.measure(98.7)
    point_doses.add(None, desk.plan, point_doses.Reading(2.1, 2, timezone.now(), "CC13"))
    effect = Effect(level="within", target="PTV", mean_percent=0.42, d95_percent=-0.31)
    Records(machine).delivered(noon(0), 0.42, plan=desk.plan, effect=effect, in_water=True)

    pdf = physicist_client.get(f"/api/plans/{desk.plan.pk}/report").content
    text = subprocess.run(
        ["pdftotext", "-layout", "-", "-"], input=pdf, capture_output=True, check=True
    ).stdout.decode()
    lines = [" ".join(line.split()) for line in text.splitlines()]
    points = lines[lines.index("Points weighed") :]
    assert next(line for line in points if "Measured 98.7%" in line).endswith("Passed")
    assert next(line for line in points if "Chamber dose: 2.100" in line).endswith("Open")
    assert lines[0] == "St Anne's"
    assert "Fraction 1 PTV +0.4% −0.3% — — Within tolerance" in lines
    for said in (
        "No policy is signed",
        "Not checked. The dose check is waiting",
        "water cylinder",
        "Leaf A31, 2 mm",
    ):
        assert said in " ".join(lines)
