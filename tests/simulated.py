"""Simulated plans and logs, as files."""

from datetime import datetime, timedelta

import numpy as np

from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import dynalog_files, trajectory_files
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan

MONDAY = datetime(2026, 3, 2, 9)  # noqa: DTZ001 - a linac's clock has no zone


def a_plan(seed=1, beams=2, technique="step_and_shoot", complexity=0.05, **more):
    return simulate_plan(seed, technique, complexity=complexity, beams=beams, size_mm=70, **more)


def plan_file(plan):
    return {f"RP.{plan.uid}.dcm": plan_bytes(plan)}


def log_of(plan, beam=0, day=0, minute=0, dynalog=False, version="3.0", sidecar=True, **faults):
    at = MONDAY + timedelta(days=day, minutes=minute + beam)
    field = deliver(plan.beams[beam], np.random.default_rng([beam, day, minute]), Faults(**faults))
    if dynalog:
        return dynalog_files(plan, field, at)
    return trajectory_files(plan, [field], at, version=version, sidecar=sidecar)


def fraction_of(plan, day=0, **more):
    return {
        name: data
        for beam in range(len(plan.beams))
        for name, data in log_of(plan, beam, day, **more).items()
    }
