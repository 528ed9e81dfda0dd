"""What happens in the simulated clinic. Days count from 0, the last working day before it was first started.

The clinic went live two weeks ago. From before that it has its linacs' logs, and some plans with measurements.
Since then, every plan has come with its CT and planned dose.
"""

from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cache

import numpy as np

from ml_engine.beams.shipped import shipped_beam
from ml_engine.delivery.model import RTPlan
from ml_engine.simulation.dose_case import Fault, SimulatedCase, Technique, simulate_case
from ml_engine.simulation.linac import NO_FAULTS, Faults, deliver
from ml_engine.simulation.log_files import imaging_files, trajectory_files
from ml_engine.simulation.plans import simulate_plan
from ml_engine.simulation.portal import TYPICAL

FIRST_DAY = -59  # twelve working weeks
GO_LIVE_DAY = -9
COURSE_DAYS = 20
LINACS = {"Linac A": "millennium120", "Linac B": "hd120"}
COMMISSIONED_LINAC = "Linac A"  # the other has only a generic beam
SITES = ("Pancreas", "Oesophagus", "Adrenal", "Lymph node", "Kidney", "Liver", "Bile duct")
GOALS = "PTV*: D95% >= 90%\nSpinal cord: D0.03cc < 45 Gy\nLung*: Dmean < 20 Gy"

DRIFT_LINAC, DRIFT_LEAF = "Linac B", (1, 29)  # leaf A30
DRIFT_FROM_DAY, DRIFT_MM_A_DAY = -20, 0.019
# On day 0, after the morning's test. It widens a sliding window by a twentieth, and an open field by far less.
BANK_LINAC, BANK_FAULT, BANK_FROM_HOUR = "Linac A", Faults(bank_offset_mm=(0.0, 1.0)), 8
# From day 0, by pair. The encoders read true, so the logs show nothing, and only the picket fence does.
ENCODER_LINAC, ENCODER_ERRORS_MM = "Linac A", {24: 0.9}
INTERRUPTED = (-3, 0, 1)  # day, appointment and beam
TEST_LINAC, TEST_HOUR = "Linac A", 7
# Today's planning system models its linacs closely, so that a measurement fails only for a fault.
TUNED_PORTAL = replace(TYPICAL, machine=TYPICAL.planning)
PLANNERS_GAP_ERROR_MM = 0.1  # without it, a dose check would compare the engine with itself


@dataclass(frozen=True)
class Patient:
    """One whose plan came with a CT and a planned dose."""

    number: int
    site: str
    linac: str
    technique: Technique
    first_day: int
    measured_day: int | None = None
    planning_fault: Fault = ""

    @property
    def received_day(self) -> int:
        return -1 if self in NEW_PATIENTS else self.first_day - 2


@dataclass(frozen=True)
class Appointment:
    """A daily slot on a linac, filled by one patient's course after another."""

    linac: str
    hour: int
    technique: Technique
    first_day: int  # of its first course since going live


APPOINTMENTS = (
    Appointment("Linac A", 9, "sliding_window", -7),
    Appointment("Linac A", 14, "static", -3),
    Appointment("Linac B", 10, "static", -5),
    Appointment("Linac B", 15, "vmat", -4),
)
# Their plans have arrived, and each waits for something else.
NEW_PATIENTS = (
    Patient(11, "Lung", "Linac A", "static", 4, planning_fault="lung_as_water"),
    Patient(12, "Oesophagus", "Linac A", "sliding_window", 3, measured_day=0),  # with the bank's fault
    Patient(13, "Adrenal", "Linac A", "vmat", 3),
    Patient(14, "Kidney", "Linac A", "vmat", 2, measured_day=-1),
    Patient(15, "Bile duct", "Linac B", "static", 5),
)


def working_day(day_zero: date, day: int) -> date:
    return date.fromisoformat(str(np.busday_offset(day_zero, day, roll="backward")))


@cache
def case_of(patient: Patient) -> SimulatedCase:
    beam = shipped_beam("6X", LINACS[patient.linac])
    return simulate_case(
        f"SIM{patient.number:06}",
        f"Simulated {patient.number}",
        patient.linac,
        beam=beam.with_leaves(gap_mm=beam.leaves.gap_mm + PLANNERS_GAP_ERROR_MM),
        technique=patient.technique,
        fractions=COURSE_DAYS,
        fault=patient.planning_fault,
        seed=patient.number,
        label=patient.site,
        approval="APPROVED",
    )


@cache
def _plan_without_ct(seed: int, linac: str, technique: str, complexity: float) -> RTPlan:
    plan = simulate_plan(
        seed,
        technique,
        LINACS[linac],
        complexity,
        beams=1 if technique == "vmat" else 2,
        size_mm=60 + seed * 7 % 35,
        machine_name=linac,
    )
    return replace(
        plan,
        label=SITES[seed % len(SITES)],
        patient_name=f"Simulated {seed}",
        fractions_by_group={1: COURSE_DAYS},
        approval="APPROVED",
    )


def _patient_on(day: int, slot: int) -> Patient:
    appointment = APPOINTMENTS[slot]
    course = (day - appointment.first_day) // COURSE_DAYS
    number, first_day = 1000 * (slot + 1) + course + 10, appointment.first_day + course * COURSE_DAYS
    measured_day = None if appointment.technique == "static" else first_day - 1
    site = SITES[number % len(SITES)]
    return Patient(number, site, appointment.linac, appointment.technique, first_day, measured_day)


def treated_on(days: range) -> list[Patient]:
    """The patients of these days who began after the clinic went live."""
    patients = dict.fromkeys(_patient_on(day, slot) for day in days for slot in range(len(APPOINTMENTS)))
    return [patient for patient in patients if patient.first_day >= GO_LIVE_DAY]


def _plan_of(patient: Patient) -> RTPlan:
    if patient.first_day >= GO_LIVE_DAY:
        return case_of(patient).plan
    complexity = 0.02 + patient.number * 13 % 10 / 100
    return _plan_without_ct(patient.number, patient.linac, patient.technique, complexity)


def measured_only() -> list[tuple[int, RTPlan]]:
    """Earlier plans with a measurement and no logs, by day, which give the control charts their baseline."""
    return [
        (day, _plan_without_ct(100 - day, list(LINACS)[day % 2], "vmat", 0.1 + day * 7 % 10 / 40))
        for day in range(FIRST_DAY, GO_LIVE_DAY - 1)
        if day % 4 < 2 or day < -40
    ]


@cache
def machine_test() -> RTPlan:
    """Each morning's test of the leaves, under a patient ID that the policy knows as a machine test's."""
    plan = simulate_plan(
        1, "sliding_window", LINACS[TEST_LINAC], 0, beams=1, size_mm=80, machine_name=TEST_LINAC
    )
    return replace(
        plan,
        label="Daily MLC test",
        patient_id="QA_SIM_MLC",
        patient_name="Simulated machine test",
        fractions_by_group={1: 1},
        approval="APPROVED",
    )


def faults_of(linac: str, day: int, hour: int) -> Faults:
    """What is wrong with a linac at that time."""
    if linac == BANK_LINAC and day == 0 and hour >= BANK_FROM_HOUR:
        return BANK_FAULT
    drift_mm = DRIFT_MM_A_DAY * (min(day, 0) - DRIFT_FROM_DAY)
    return (
        Faults(leaf_offsets_mm={DRIFT_LEAF: drift_mm}) if linac == DRIFT_LINAC and drift_mm > 0 else NO_FAULTS
    )


def logs_of(day_zero: date, day: int, linac: str) -> dict[str, bytes]:
    """The log files that a linac writes on this day, by name."""
    visits = [
        (slot, one.hour, _plan_of(_patient_on(day, slot)))
        for slot, one in enumerate(APPOINTMENTS)
        if one.linac == linac
    ]
    if linac == TEST_LINAC and day >= GO_LIVE_DAY:
        visits.append((len(APPOINTMENTS), TEST_HOUR, machine_test()))
    files: dict[str, bytes] = {}
    for slot, hour, plan in visits:
        rng, faults = np.random.default_rng([day - FIRST_DAY, slot]), faults_of(linac, day, hour)
        at = datetime.combine(working_day(day_zero, day), time(hour, int(rng.integers(30))))
        if day == 0 and hour != TEST_HOUR:
            files |= imaging_files(plan, at, name=f"KVKV_Setup{slot + 1}")
        for index, beam in enumerate(plan.beams):
            halves = replace(faults, stop_at=0.4), replace(faults, start_at=0.4)
            for part in halves if (day, slot, index) == INTERRUPTED else [faults]:
                at += timedelta(seconds=95)
                files |= trajectory_files(plan, [deliver(beam, rng, part)], at, version="4.0", sidecar=False)
    return files
