"""What a change of model does to a plan that was accepted as low risk."""

from datetime import timedelta

import pytest
from django.utils import timezone

from apps.plans.models import Plan
from apps.registry.models import ModelStatus
from apps.registry.services import move
from apps.review import services
from apps.review.evidence import Evidence
from apps.review.models import Kind, Review, Status
from apps.review.standing import Standing
from tests.apps.predictions.clinic import arrive, commission, constant_model


@pytest.mark.parametrize(
    ("changes", "days_old", "accepted", "expected"),
    [
        ([ModelStatus.RETIRED], 0, True, Status.ACCEPTED),
        ([97.0], 0, True, Status.ACCEPTED),
        ([90.0], 0, True, Status.PREDICTED_FAIL),
        ([ModelStatus.SUSPENDED, ModelStatus.RETIRED], 0, True, Status.MEASURE),
        ([ModelStatus.SUSPENDED], 200, True, Status.ACCEPTED),
        ([ModelStatus.SUSPENDED], 200, False, Status.MEASURE),
    ],
)
def test_only_doubt_reopens_and_page_and_list_agree(
    physicist, machine, run_jobs, changes, days_old, accepted, expected
):
    """A number is a new model that predicts that rate."""
    model = commission(physicist, constant_model(machine), machine)
    plan = arrive(machine, complexity=0.05)
    run_jobs()
    if accepted:
        services.decide(physicist, plan, Kind.ACCEPT, "", seen=Standing(Evidence(plan)).fingerprint)
    Plan.objects.update(received_at=timezone.now() - timedelta(days=days_old))
    for change in changes:
        if isinstance(change, float):
            commission(physicist, constant_model(machine, rate=change), machine)
        else:
            move(physicist, model, change, "It is time")
    run_jobs()
    assert (Review.objects.get().status, Standing(Evidence(plan)).headline.status) == (expected, expected)
