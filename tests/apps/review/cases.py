"""Files and acts for tests of how evidence reaches plans."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
from django.utils import timezone

from apps.measurements import services as measurements
from apps.plans.models import Plan
from apps.review import services
from apps.review.evidence import Evidence
from apps.review.models import Kind, Review, Status
from apps.review.standing import Standing
from ml_engine.formats.results import Result
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import trf_files
from tests.simulated import MONDAY, a_plan


def elekta_plan(seed=1, beams=1, **more):
    return a_plan(seed, beams, "vmat", complexity=0.5, mlc="agility", **more)


def trf_of(plan, beam=0, day=0, minute=0, label="1-1/ARC1", serial="0001", **faults):
    field = deliver(plan.beams[beam], np.random.default_rng([beam, day]), Faults(**faults))
    at = MONDAY + timedelta(days=day, minutes=minute + beam)
    return trf_files([field], at, label=label, serial=serial)


def turned(plan, by_deg):
    beam = plan.beams[0]
    delivery = replace(beam.delivery, collimator_deg=(beam.delivery.collimator_deg + by_deg) % 360)
    return replace(plan, beams=(replace(beam, delivery=delivery),))


def result(rate, **facts):
    usual = {"dose_percent": 3, "distance_mm": 2, "cutoff_percent": 10, "normalisation": "global"}
    return Result(pass_rate=rate, **usual | {"device": "Array", "measured_at": timezone.now()} | facts)


def measure(plan, rate, **facts):
    return measurements.add(None, result(rate, **facts), plan=plan)


def stored(simulated):
    return Plan.objects.exclude(original=None).get(uid=simulated.uid)


def standing(plan):
    return Standing(Evidence(Plan.objects.get(pk=plan.pk)))


def status(plan):
    listed = Review.objects.get(plan=plan).status
    assert listed == standing(plan).headline.status, "the worklist has fallen behind"
    return Status(listed)


def decide(user, plan, kind=Kind.ACCEPT_WITH_REASON, reason="Seen"):
    return services.decide(user, plan, kind, reason, seen=standing(plan).fingerprint)
