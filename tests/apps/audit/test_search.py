import pytest

from apps.audit.services import record
from apps.imaging.models import Patient


@pytest.fixture
def found(physicist_client, physicist):
    for identifier, name in (("AB100", "Müller^Jörg"), ("AB1000", "Other^Jörg")):
        Patient.objects.create(identifier=identifier, key=Patient.key_for(identifier), name=name)
    for identifier in ("AB100", "Ab100", "AB1000", "NO-PLAN-1", ""):
        record(physicist, "test.noted", "Noted", patient=identifier)

    def found(**query):
        table = physicist_client.get("/audit/", query | {"action": "test"}).context["table"]
        return sorted(row.record.patient for row in table.shown_rows)

    return found


@pytest.mark.parametrize("box", ["patient", "q"])
def test_a_patient_is_found_by_id_in_any_case_and_by_name(found, box):
    for typed in ("ab100", " AB100 ", "MÜLLER", "jörg müller", "Müller, Jörg", "Müller^Jörg"):
        assert found(**{box: typed}) == ["AB100", "Ab100"], typed
    assert found(**{box: "no-plan-1"}) == ["NO-PLAN-1"]
    assert found(**{box: "nobody"}) == found(**{box: ","}) == []


def test_a_user_is_found_in_any_case(found):
    assert len(found(actor="Physicist")) == 5
