import pytest
from django.core.cache import cache
from django.test import Client

from apps.api.services import create_token
from apps.plans.models import Plan
from tests.simulated import a_plan, fraction_of, plan_file


@pytest.fixture
def api_as(db):
    """A client that sends a new token of this person's, and has no session."""
    cache.clear()  # of the rate limit

    def api_as(user, may_write=True):
        secret = create_token(user, "A script", may_write=may_write)
        return Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {secret}"})

    return api_as


@pytest.fixture
def api(api_as, physicist):
    return api_as(physicist)


@pytest.fixture
def plan(send):
    """Two beams, delivered once."""
    send(plan_file(a_plan(patient_id="P-17")), fraction_of(a_plan(patient_id="P-17")))
    return Plan.objects.get()


@pytest.fixture
def result(plan):
    return {
        "beam_id": plan.beams.first().pk,
        "pass_rate": 98.5,
        "dose_percent": 3,
        "distance_mm": 2,
        "cutoff_percent": 10,
        "normalisation": "global",
        "device": "Portal imager",
        "measured_at": "2026-03-02T18:30:00",
    }
