"""Plans, results and ready-made models, for tests of what is done with predictions."""

import itertools
from dataclasses import asdict
from datetime import timedelta

from django.utils import timezone

from apps.machines.limits import LimitBook
from apps.measurements import services as measurements
from apps.plans.services import import_plan
from apps.policy.selectors import in_force
from apps.predictions.triage import triage_all
from apps.registry import services
from apps.registry.scopes import Scope
from apps.registry.selectors import evidence_of
from apps.registry.services import register
from ml_engine.bundles import Bundle, Card
from ml_engine.criteria import LABELS
from ml_engine.formats.results import Result
from ml_engine.gpr import evaluate
from ml_engine.gpr.calibration import Cutoff, Interval
from ml_engine.gpr.recipes import METHODS
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan

_seeds = itertools.count(1)


def arrive(machine, *, drawn=False, technique="step_and_shoot", complexity=0.3, seed=None, **options):
    options = {"beams": 1, "size_mm": 70, "machine_name": machine.name if machine else "?"} | options
    return store(simulate_plan(seed or next(_seeds), technique, complexity=complexity, **options), drawn)


def store(simulated, drawn=False):
    """A stored plan, with its key moved into or out of the random tenth."""
    plan, _ = import_plan(plan_bytes(simulated))
    plan.key = f"{int(plan.key, 16) // 20 * 10 + (not drawn):064x}"
    plan.save(update_fields=["key"])
    return plan


def measure(plan, rate, *, beam=None, days_ago=0, **facts):
    usual = {
        "dose_percent": 3,
        "distance_mm": 2,
        "cutoff_percent": 10,
        "normalisation": "global",
        "device": "EPID",
    }
    usual["measured_at"] = timezone.now() - timedelta(days=days_ago)
    return measurements.add(None, Result(pass_rate=rate, **usual | facts), plan=plan, beam=beam)


def verdict(plan):
    plan.refresh_from_db()
    return triage_all([plan], {plan.pk: list(plan.beams.all())}, LimitBook(), in_force())[plan.pk]


def constant_model(
    *machines,
    rate=99.0,
    cutoff=98.0,
    failures=30,
    missed=0,
    labels=LABELS,
    simulated=False,
    trained=(),
    tested=(),
    **more_metrics,
):
    """It predicts ``rate`` for everything, and knows step and shoot at 6 MV up to 1,000 MU.

    Its card says that it learned from the ``trained`` plans over the past year, and that its test had six
    failures, beside the ``tested`` plans, which passed.
    """
    config = {
        "method": "median",
        "labels": list(labels),
        "medians": [rate] * len(labels),
        "criteria": "3%/2mm" if "3%/2mm" in labels else labels[0],
        "device": "EPID",
        "intervals": {label: asdict(Interval(90, 100, 0.4, 0.4)) for label in labels},
        "cutoff": asdict(Cutoff(95, 95, failures, cutoff)),
        "surprise": 0.5,
    }
    ranges = {
        "groups": [
            {
                "machine": str(one.pk),
                "technique": "step_and_shoot",
                "energy": "6X",
                "plans": 50,
                "failures": 5,
            }
            for one in machines
        ],
        "floors": {"step_and_shoot": {"union_area_mm2": 900}},
        "ceilings": {"step_and_shoot": {"mu": 1000}},
    }
    predicted = [rate] * (len(tested) + missed) + [90.0] * (6 - missed)
    measured = [99.0] * len(tested) + [89.0] * 6
    plans = [str(pk) for pk in (*(one.pk for one in tested), *range(10**9, 10**9 + 6))]
    scores = {key: dict.fromkeys(labels, asdict(evaluate.accuracy(predicted, measured))) for key in METHODS}
    metrics = {
        "triage": asdict(evaluate.triage([one > 90 for one in predicted], measured)),
        "abstained": 0,
        **more_metrics,
        "points": {"plans": plans, "predicted": predicted, "measured": measured},
        "validation": scores,
        "test": scores,
        "coverage": dict.fromkeys(labels, asdict(evaluate.proportion(5, 6))),
    }
    today = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0)
    period = {"from": (today - timedelta(days=365)).isoformat(), "to": today.isoformat(), "results": 50}
    data = {
        "training": period | {"plans": [str(one.pk) for one in trained], "patients": 50},
        "test": period | {"plans": plans},
    }
    return register(Bundle(Card("gpr", "Constant", "Tests", simulated, config, ranges, data, metrics), {}))


def commission(user, version, machine, **scope):
    scope = {"machines": [str(machine.pk)], "techniques": ["step_and_shoot"], "energies": ["6X"]} | scope
    services.commission(
        user, version, Scope(**scope), "The validation supports it.", seen=evidence_of(version)
    )
    return version
