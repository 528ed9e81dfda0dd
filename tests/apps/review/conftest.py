import pytest
from django.utils import timezone

from apps.measurements import services as measurements
from apps.plans.models import Plan
from apps.review import services
from apps.review.evidence import Evidence
from apps.review.models import Review, Status
from apps.review.standing import Standing
from ml_engine.formats.results import Result
from tests.simulated import a_plan, plan_file


class Desk:
    """A stored plan, and what a physicist does with it."""

    def __init__(self, send, user, seed):
        self.simulated, self.user = a_plan(seed), user
        send(plan_file(self.simulated))
        self.plan = Plan.objects.get(uid=self.simulated.uid)

    @property
    def standing(self):
        return Standing(Evidence(Plan.objects.get(pk=self.plan.pk)))

    @property
    def review(self):
        return Review.objects.get(plan=self.plan)

    @property
    def status(self):
        assert self.review.status == self.standing.headline.status, "the worklist has fallen behind"
        return Status(self.review.status)

    def measure(self, rate, beam=None, **changes):
        facts = {"dose_percent": 3, "distance_mm": 2, "cutoff_percent": 10, "normalisation": "global"}
        result = Result(
            pass_rate=rate, **facts | {"device": "Array", "measured_at": timezone.now()} | changes
        )
        return measurements.add(
            self.user, result, plan=self.plan, beam=beam and self.plan.beams.get(number=beam)
        )

    def decide(self, kind, reason="", by=None):
        return services.decide(by or self.user, self.plan, kind, reason, seen=self.standing.fingerprint)

    def note(self, kind, text=""):
        return services.note(self.user, self.plan, kind, text)


@pytest.fixture
def make_desk(send, physicist):
    return lambda seed: Desk(send, physicist, seed)


@pytest.fixture
def desk(make_desk):
    return make_desk(1)
