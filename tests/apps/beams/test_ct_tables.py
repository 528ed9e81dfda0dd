import pytest
from django.urls import reverse

from apps.audit.models import Entry
from apps.beams.models import CtTable
from apps.beams.selectors import ct_calibration_in_force
from apps.beams.services import set_ct_table
from apps.beams.signals import dose_basis_changed
from ml_engine.errors import InputError
from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration
from tests.pages import open_form


def rows(bone):
    return f"HU\tDensity\r\n-1000\t0\r\n0\t1\r\n1000\t{bone}"


def bone(scanner, kvp=None):
    return ct_calibration_in_force(scanner, kvp).curve.points[-1][1]


def test_the_most_particular_table_is_taken(physicist):
    assert ct_calibration_in_force("Big Bore").curve == DEFAULT_CALIBRATION
    for scanner, kvp, density in [
        ("", None, 1.4),
        ("Big  Bore", None, 1.5),
        ("Big Bore", 80, 1.3),
        ("", 140, 1.6),
    ]:
        set_ct_table(physicist, scanner, kvp, CtCalibration.parse(rows(density), ""), "Phantom scan")
    asked = [("BIG BORE", 80.0), ("Big Bore", 140.0), ("Other", 140.0), ("Other", 80.0), ("", None)]
    assert [bone(*one) for one in asked] == [1.3, 1.5, 1.6, 1.4, 1.4]
    set_ct_table(physicist, "big bore", 80, None, "Never used")
    assert bone("Big Bore", 80) == 1.5
    with pytest.raises(InputError, match="already withdrawn"):
        set_ct_table(physicist, "big bore", 80, None, "Again")


def test_a_change_is_a_new_version_that_is_audited_and_announced(physicist_client):
    heard = []
    dose_basis_changed.connect(listen := lambda scanner, **_: heard.append(scanner))
    add = open_form(physicist_client, reverse("beams:ct_add", query={"scanner": "Big Bore"}))
    assert "subtract 1000" in add.submit(curve="0 0\n1000 1\n2000 1.5", reason="Phantom").text
    add.submit(curve=rows(1.5), reason="Phantom")
    assert "already has a table" in add.submit(curve=rows(1.7), reason="A colleague's").text
    first, key = CtTable.objects.get(), ct_calibration_in_force("Big Bore").key
    change, stale = (
        open_form(physicist_client, reverse("beams:ct_change", args=[first.pk])) for _ in range(2)
    )
    assert "already in force" in change.submit(reason="Nothing").text
    change.submit(curve=rows(1.6), reason="New tube")
    assert "Nothing was saved" in stale.submit(curve=rows(1.4), reason="Unaware").text
    dose_basis_changed.disconnect(listen)

    assert bone("Big Bore") == 1.6 and ct_calibration_in_force("Big Bore").key != key
    assert heard == ["Big Bore"] * 2 and "Replaced" in physicist_client.get(first.get_absolute_url()).text
    changes = Entry.objects.get(reason="New tube").details["changes"]["points"]
    assert (changes["from"][-1], changes["to"][-1]) == ([1000, 1.5], [1000, 1.6])
