import pytest

from apps.files.services import store
from apps.imaging.models import Patient
from apps.plans.models import Plan, TreatmentRecord
from apps.plans.treatment_records import uids_without_a_plan


@pytest.mark.django_db
def test_records_without_a_plan_are_found_once_for_each_plan(physicist_client):
    ann, bob = (Patient.objects.create(identifier=name, key=name) for name in ("ann", "bob"))
    for uid, patient, not_checkable in (("1", ann, ""), ("2", None, ""), ("3", ann, "no MU")):
        Plan.with_uncheckable.create(key=uid, uid=uid, patient=patient, not_checkable=not_checkable)
    stored, unsent = [("1", ann), ("2", None)], [("1", bob), ("3", ann), ("4", None), ("4", None)]
    original = store(b"a record")
    for number, (uid, patient) in enumerate(stored + unsent):
        TreatmentRecord.objects.create(key=number, plan_uid=uid, patient=patient, original=original, beams=())
    assert sorted(uids_without_a_plan()) == ["1", "3", "4"]
    for asked, expected in (("true", stored), ("false", unsent)):
        rows = physicist_client.get("/policy/records/", {"has_plan": asked}).context["table"].shown_rows
        assert [(row.record.plan_uid, row.record.patient) for row in reversed(rows)] == expected
