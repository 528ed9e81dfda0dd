"""Whatever the order in which the same files and results arrive, each plan ends with the same evidence.

And at no moment is a plan accepted while bad news that may be its own lacks its two signatures.
"""

import itertools
import random
from dataclasses import replace
from datetime import date

from django.db import transaction

from apps.deliveries.models import Field
from apps.intake.services import upload
from apps.jobs import runner
from apps.jobs.models import Job
from apps.measurements import services as measurements
from apps.plans.models import Plan
from apps.review.models import Kind, Review, Status
from apps.review.providers import points_of
from tests.apps.review.cases import decide, elekta_plan, measure, result, standing, status, trf_of, turned
from tests.simulated import MONDAY, a_plan, log_of, plan_file

DATED = {"planned_on": date(2026, 2, 27)}
VARIAN = replace(a_plan(1, 2, "vmat", 0.5), **DATED)
BOOST = replace(a_plan(2, 1), patient_id=VARIAN.patient_id, label="Boost", **DATED)
RE_EXPORT = replace(BOOST, uid="1.2.3")
ELEKTA = replace(elekta_plan(3), **DATED)
PHANTOM = replace(ELEKTA, uid="1.2.4", label="QA", patient_id="PHANTOM", verifies=(ELEKTA.uid,))
PLANS = {"varian": VARIAN, "boost": BOOST, "re-export": RE_EXPORT, "elekta": ELEKTA, "phantom": PHANTOM}

FILES = {name: plan_file(plan) for name, plan in PLANS.items()}
for name, files in (("clean", log_of(VARIAN, 0)), ("faulty", log_of(VARIAN, 1, bank_offset_mm=(1, 0)))):
    FILES[f"{name} log"], FILES[f"{name} sidecar"] = ({one: files[one]} for one in sorted(files))
FILES |= {
    "trf": trf_of(ELEKTA, day=1),
    "turned trf": trf_of(turned(ELEKTA, 30), day=2),
    "other trf": trf_of(elekta_plan(4), day=3),
}
NAMED = {
    "pass": result(99, patient_identifier=VARIAN.patient_id, plan_name=VARIAN.label, field_name="1"),
    "boost failure": result(71, patient_identifier=BOOST.patient_id, plan_name="boost"),
    "phantom failure": result(72, plan_uid=PHANTOM.uid),
}
# Entered on whichever page the log is on by then.
ENTERED = {"entered on trf": ("trf", 73), "entered on log": ("clean log", 74)}
EVENTS = [*FILES, *NAMED, *ENTERED]

# What must have arrived for the news to be known as the plan's, and how its point reads.
BAD_NEWS = {
    "varian": [({"faulty log"}, "Leaf bank B"), ({"entered on log"}, "74.0%")],
    "boost": [({"boost failure"}, "71.0%")],
    "re-export": [({"boost failure"}, "71.0%")],
    "elekta": [({"phantom failure", "phantom"}, "72.0%"), ({"entered on trf"}, "73.0%")],
}


def arrive(event, machine):
    if event in FILES:
        upload(FILES[event].items(), machine, None)
    elif event in NAMED:
        measurements.add(None, replace(NAMED[event], measured_at=MONDAY))
    else:
        log, rate = ENTERED[event]
        measure(Field.objects.get(log__files__has_key=min(FILES[log])).plan, rate, measured_at=MONDAY)
    while (
        job := Job.objects.filter(state="queued", kind__regex="^(intake|deliveries)").order_by("id").first()
    ):
        runner.run(job.pk)
    assert not Job.objects.filter(state="failed")


def evidence():
    found = {}
    for review in Review.objects.select_related("plan"):
        plan, one = review.plan, standing(review.plan)
        fields = list(plan.fields.values_list("delivered_at", "link", "beam__number", "verdict"))
        results = [(row.pass_rate, row.beam and row.beam.number) for row in one.evidence.results]
        points = {(point.status, point.is_failure, point.words) for point in points_of(one.evidence)}
        found[plan.uid or fields[0][0]] = fields, sorted(results, key=str), points
    return found


def feasible(order):
    """The same order, but that a result waits for the log on whose page it is entered."""
    waiting, arrived = list(order), []
    while waiting:
        arrived.append(next(one for one in waiting if one not in ENTERED or ENTERED[one][0] in arrived))
        waiting.remove(arrived[-1])
    return arrived


# Each with how many physicists sign after each event, in turn. The first two put every pair both ways round.
ORDERS = [
    (EVENTS, [2, 1]),
    (feasible(EVENTS[::-1]), [2]),
    (feasible(random.Random(1).sample(EVENTS, len(EVENTS))), [1, 0, 2]),
    (feasible(random.Random(2).sample(EVENTS, len(EVENTS))), [0]),
]


def sign_all(physicists):
    for review in Review.objects.filter(status__lt=Status.ACCEPTED) if physicists else []:
        if standing(review.plan).open_points:
            decide(physicists[0], review.plan)
        if physicists[1:] and standing(review.plan).awaits_second:
            decide(physicists[1], review.plan, Kind.COUNTERSIGN)


def accepted_bad_news(arrived):
    """The bad news of accepted plans, once it is asserted that two physicists signed each piece."""
    found = set()
    for name in arrived & BAD_NEWS.keys():
        plan = Plan.objects.exclude(original=None).get(uid=PLANS[name].uid)
        if status(plan) == Status.ACCEPTED:
            steps = plan.steps.filter(kind=Kind.COUNTERSIGN)
            signed = str([step.signature.entry.details["points"] for step in steps])
            known = {(name, words) for needs, words in BAD_NEWS[name] if needs <= arrived}
            assert all(words in signed for _, words in known), (known, signed)
            found |= known
    return found


def test_the_order_of_arrival_changes_nothing(machine, physicist, make_user):
    physicists, endings, accepted = [physicist, make_user("second", "physicist")], [], set()
    for order, signers in ORDERS:
        with transaction.atomic():
            for done, (event, count) in enumerate(zip(order, itertools.cycle(signers)), 1):
                arrive(event, machine)
                accepted |= accepted_bad_news(set(order[:done]))
                sign_all(physicists[:count])
            accepted |= accepted_bad_news(set(order))
            endings.append(evidence())
            transaction.set_rollback(True)
    assert len(endings[0]) == 6
    for ending, (order, _) in zip(endings, ORDERS, strict=True):
        assert ending == endings[0], order
    assert accepted == {(name, words) for name, news in BAD_NEWS.items() for _, words in news}
