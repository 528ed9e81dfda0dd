"""A department that signs policies and receives simulated files."""

from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import cache

from django.utils import timezone

from apps.dose_checks import backlog
from apps.intake.services import upload
from apps.plans.services import import_plan
from apps.policy import selectors, services
from apps.policy.rules import OFFERED
from apps.review.models import Review
from apps.review.selectors import own_rows, shared_causes
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.record_file import record_bytes, session_of
from tests.simulated import MONDAY, a_plan, fraction_of


def days_ago(days):
    return timezone.now().date() - timedelta(days=days)


@cache
def simulated(seed=1, technique="static", beams=1, dose_gy=2.0, **header):
    """Its MU are in proportion to ``dose_gy``, the dose of a fraction; with None it states no dose."""
    plan = a_plan(seed, beams, technique, machine_name="Linac 1")
    given = [
        replace(
            beam,
            delivery=beam.delivery.scaled_to(150 * (dose_gy or 2) / beams),
            dose_gy=dose_gy and dose_gy / beams,
        )
        for beam in plan.beams
    ]
    usual = {"beams": tuple(given), "fractions_by_group": {1: 26}, "approval": "APPROVED"}
    return replace(plan, **usual | header)


def logs(plan, ago, **more):
    return fraction_of(plan, (days_ago(ago) - MONDAY.date()).days, **more)


def session(plan, number, ago, hour=9):
    return session_of(plan, number, datetime.combine(days_ago(ago), time(hour)))


def record_file(record):
    return {f"RT.{record.uid}.dcm": record_bytes(record)}


def row(plan):
    return Review.objects.get(plan=plan)


def marks(plan):
    return {mark.check.value: mark.state.value for mark in row(plan).marks}


def today_rows():
    """The plans with a row of their own, and the number of plans in each shared row."""
    return [one.plan for one in own_rows()], {one.key: one.plan_count for one in shared_causes()}


class Department:
    """It leaves predictions waiting, unless a test runs them."""

    def __init__(self, user, machine, run_jobs):
        self.user, self.machine, self._run_jobs = user, machine, run_jobs

    def work(self):
        self._run_jobs(queues=("intake", "cpu"))

    def calculate(self):
        self.work()
        backlog.dispatch()
        self._run_jobs(queues=("cpu", "dose"))

    def store(self, plan):
        return import_plan(plan_bytes(plan))[0]

    def send(self, *files, machine=None):
        run = upload([item for some in files for item in some.items()], machine or self.machine, None)
        self.work()
        return run

    def propose(self, rules=OFFERED, **changes):
        follows = selectors.history().count()
        draft = services.propose(self.user, replace(rules, **changes), follows=follows)
        self.work()
        draft.refresh_from_db()
        return draft

    def sign(self, rules=OFFERED, **changes):
        draft = self.propose(rules, **changes)
        policy = services.sign_draft(self.user, draft, "Agreed", seen=services.fingerprint(draft))
        self.work()
        return policy
