"""What happens in the simulated clinic. Days count from 0, the last working day before it was first started."""

from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cache

import numpy as np

from ml_engine.delivery.model import RTPlan
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import imaging_files, trajectory_files
from ml_engine.simulation.plans import simulate_plan

FIRST_DAY = -59  # twelve working weeks
COURSE_DAYS = 20
LINACS = {"Linac A": "millennium120", "Linac B": "hd120"}
SITES = ("Prostate", "Lung", "Oesophagus", "Rectum", "Brain", "Bladder", "Pancreas")
DRIFT_LINAC, DRIFT_LEAF = "Linac B", (1, 29)  # bank X2, pair 30
DRIFT_FROM_DAY, DRIFT_MM_A_DAY = -20, 0.019


@dataclass(frozen=True)
class Appointment:
    """A daily slot on a linac, filled by one patient's course after another."""

    linac: str
    hour: int
    technique: str
    beams: int
    days_ahead: int  # so that courses do not all begin together


APPOINTMENTS = (
    Appointment("Linac A", 9, "sliding_window", 3, 8),
    Appointment("Linac A", 14, "vmat", 1, 16),
    Appointment("Linac B", 10, "step_and_shoot", 3, 5),
    Appointment("Linac B", 15, "vmat", 1, 12),
)
# By day, appointment and beam. Each entry is one log, so the interrupted beam has two.
EVENTS = {
    (0, 0, 1): [Faults(bank_offset_mm=(0.0, 1.0))],
    (-3, 1, 0): [Faults(stop_at=0.4), Faults(start_at=0.4)],
}


def working_day(day_zero: date, day: int) -> date:
    return date.fromisoformat(str(np.busday_offset(day_zero, day, roll="backward")))


@cache
def plan_of(seed: int, linac: str, technique: str, beams: int, complexity: float) -> RTPlan:
    plan = simulate_plan(
        seed,
        technique,
        LINACS[linac],
        complexity,
        beams=beams,
        size_mm=60 + seed * 7 % 35,
        machine_name=linac,
    )
    return replace(
        plan,
        label=SITES[seed % len(SITES)],
        patient_name=f"Simulated {seed}",
        fractions_by_group={1: COURSE_DAYS},
    )


def course_on(day: int, number: int) -> RTPlan:
    """The plan under treatment on this day in the appointment with this number."""
    appointment = APPOINTMENTS[number]
    seed = 1000 * (number + 1) + (day + appointment.days_ahead) // COURSE_DAYS + 10
    return plan_of(
        seed, appointment.linac, appointment.technique, appointment.beams, 0.02 + seed * 13 % 10 / 100
    )


def measured_only() -> list[tuple[int, RTPlan]]:
    """Earlier plans with a measurement and no logs, by day, which give the control charts their baseline."""
    return [
        (day, plan_of(100 - day, list(LINACS)[day % 2], "vmat", 1, 0.1 + day * 7 % 10 / 40))
        for day in range(FIRST_DAY, -3)
        if day % 4 < 2 or day < -40
    ]


def new_plans() -> dict[str, RTPlan]:
    """Plans that have arrived and are not yet delivered."""
    return {
        "failing": plan_of(11, "Linac A", "vmat", 2, 1.0),
        "complex": plan_of(12, "Linac B", "sliding_window", 5, 0.95),
        "unmeasured": plan_of(13, "Linac A", "step_and_shoot", 5, 0.2),
        "passing": plan_of(14, "Linac B", "vmat", 2, 0.1),
        "also passing": plan_of(15, "Linac A", "vmat", 1, 0.15),
    }


def logs_of(day_zero: date, day: int, linac: str) -> dict[str, bytes]:
    """The log files that a linac writes on this day, by name."""
    drift_mm = DRIFT_MM_A_DAY * (min(day, 0) - DRIFT_FROM_DAY)
    usual = Faults(leaf_offsets_mm={DRIFT_LEAF: drift_mm} if linac == DRIFT_LINAC and drift_mm > 0 else {})
    files: dict[str, bytes] = {}
    for number, appointment in enumerate(APPOINTMENTS):
        if appointment.linac != linac:
            continue
        plan, rng = course_on(day, number), np.random.default_rng([day - FIRST_DAY, number])
        at = datetime.combine(working_day(day_zero, day), time(appointment.hour, int(rng.integers(30))))
        if day == 0:
            files |= imaging_files(plan, at, name=f"KVKV_Setup{number + 1}")
        for index, beam in enumerate(plan.beams):
            for faults in EVENTS.get((day, number, index), [usual]):
                at += timedelta(seconds=95)
                files |= trajectory_files(
                    plan, [deliver(beam, rng, faults)], at, version="4.0", sidecar=False
                )
    return files
