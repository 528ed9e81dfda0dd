"""A simulated patient with a CT, and what happens to them."""

from datetime import timedelta
from functools import cache
from unittest.mock import patch

from django.utils import timezone

from apps.dose_checks import selectors
from apps.dose_checks.status import status_of
from apps.plans.models import Plan
from apps.review import services
from apps.review.evidence import Evidence
from apps.review.standing import Standing
from ml_engine.simulation.dose_case import simulate_case
from tests.apps.policy.department import Department
from tests.simulated import log_of


@cache
def case(fault="", patient_id="P-50"):
    """Four fields that give a round target 2 Gy in each of five fractions."""
    return simulate_case(patient_id, machine_name="Linac 1", fault=fault)


def pieces(files, *starts):
    return {name: data for name, data in files.items() if name.startswith(starts)}


def fraction(day=0, beams=range(4), **faults):
    return {name: data for n in beams for name, data in log_of(case().plan, n, day, **faults).items()}


class Ward(Department):
    def receive(self, *files):
        self.send(*files)
        self.calculate()

    def wait_a_night(self):
        """Until the next run has found nothing more."""
        with patch("django.utils.timezone.now", return_value=timezone.now() + timedelta(days=1)):
            self.receive({"notes.txt": b"Nothing"})

    @property
    def plan(self):
        return Plan.objects.exclude(original=None).earliest("pk")

    @property
    def status(self):
        return status_of(self.plan)

    @property
    def standing(self):
        return Standing(Evidence(self.plan))

    @property
    def points(self):
        """Those about dose."""
        return [point for point in self.standing.points if "dose" in point.key.partition(":")[0]]

    @property
    def fractions(self):
        return list(selectors.current_doses().filter(plan=self.plan))

    @property
    def course(self):
        return selectors.course_of(self.plan)

    def decide(self, kind, by=None):
        return services.decide(
            by or self.user, self.plan, kind, "Looked into", seen=self.standing.fingerprint
        )
