"""The simulated clinic's machine tests: each morning's output, and one linac's picket fence, which fails."""

from datetime import date, datetime, time

import numpy as np
from django.utils import timezone

from apps.accounts.models import User
from apps.demo import story
from apps.intake.models import Run
from apps.intake.services import upload
from apps.machine_qa.kinds import Interval
from apps.machine_qa.models import Item
from apps.machine_qa.services import readings, schedules
from apps.machine_qa.sheets import read_sheet
from apps.machines.models import Machine
from ml_engine.simulation.machine_tests import Imager, picket_fence

BASELINE = 100.0
OUTPUT_NOISE_PERCENT, OUTPUT_DRIFT_PERCENT_A_DAY = 0.25, 0.015
OUTPUT, FENCE = (
    Item("daily_output", "6X", Interval.DAILY, BASELINE),
    Item("picket_fence", "", Interval.WEEKLY),
)


def _schedule(user: User, machine: Machine, day_zero: date) -> None:
    began_at = timezone.make_aware(datetime.combine(story.working_day(day_zero, story.FIRST_DAY), time()))
    items = [OUTPUT, FENCE] if machine.name == story.ENCODER_LINAC else [OUTPUT]
    seen = schedules.fingerprint(machine)
    schedules.set_schedule(user, machine, items, "Simulated schedule.", seen=seen, applies_from=began_at)


def _outputs(user: User, machine: Machine, day_zero: date, days: range) -> None:
    lines = ["Date,Time,6X,Device"]
    for day in days:
        noise = np.random.default_rng([day - story.FIRST_DAY, machine.pk]).normal(0, OUTPUT_NOISE_PERCENT)
        output = BASELINE + noise + OUTPUT_DRIFT_PERCENT_A_DAY * (min(day, 0) - story.FIRST_DAY)
        lines.append(f"{story.working_day(day_zero, day)},06:40,{output:.1f},Simulated daily check device")
    sheet = "\n".join(lines).encode()
    readings.import_sheet(user, "Simulated output.csv", sheet, read_sheet(sheet, machine, "daily_output"))


def _fence(machine: Machine, day_zero: date, day: int) -> bytes:
    taken_at = datetime.combine(story.working_day(day_zero, day), time(6, 50))
    imager = Imager(machine_name=machine.name, taken_at=taken_at, patient_identifier="QA_SIM_MLC", seed=day)
    return picket_fence(imager, mlc=machine.mlc, offsets_mm=story.ENCODER_ERRORS_MM)


def populate(user: User, machine: Machine, day_zero: date, days: range) -> Run | None:
    """Add the tests of these days. Gives the run of their fence, whose analysis nothing waits for."""
    if not machine.test_schedules.exists():
        _schedule(user, machine, day_zero)
    _outputs(user, machine, day_zero, days)
    fence_days = [day for day in days if day >= 0 and day % 5 == 0 and machine.name == story.ENCODER_LINAC]
    return (
        upload([("fence.dcm", _fence(machine, day_zero, fence_days[-1]))], machine, None)
        if fence_days
        else None
    )
