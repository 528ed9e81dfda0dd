from types import SimpleNamespace

from apps.review import providers, services
from apps.review.models import Kind, Status
from apps.review.points import Point


def test_a_new_kind_of_evidence_needs_only_its_provider(make_desk, physicist_client, monkeypatch):
    sound, low = make_desk(1), make_desk(2)
    low.decide(Kind.ACCEPT_WITH_REASON, "Simple")
    asked = []

    def failed_checks(plan_ids):
        asked.append(plan_ids)
        return [SimpleNamespace(pk=7, plan_id=low.plan.pk)]

    def output_checks(evidence):
        for check in evidence.sources.rows_of(failed_checks)[evidence.plan.pk]:
            yield Point(f"output:{check.pk}", Status.DELIVERY_FAULT, "The output was low.", is_failure=True)

    monkeypatch.setattr(providers, "PROVIDERS", [*providers.PROVIDERS, output_checks])
    services.refresh([sound.plan.pk, low.plan.pk])
    assert asked == [[sound.plan.pk, low.plan.pk]]
    assert (sound.status, low.status) == (Status.MEASURE, Status.DELIVERY_FAULT)
    for address in ("/", low.plan.get_absolute_url()):
        assert "The output was low." in physicist_client.get(address).text
    assert low.decide(Kind.ACCEPT_WITH_REASON, "Recalibrated").needs_second
