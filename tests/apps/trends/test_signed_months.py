from dataclasses import replace
from datetime import date
from importlib import import_module

import pytest
from django.db import DatabaseError, connection, transaction

from apps.audit.services import digest, sign
from apps.machines.models import LimitSet
from apps.machines.selectors import service_events
from apps.machines.services import record_service, set_limits, withdraw_service
from apps.trends import selectors, services
from apps.trends.metrics import METRICS
from apps.trends.models import DriftWarning, SignedMonth
from apps.trends.month import ADDED_LATER, Month
from tests.apps.trends.rows import day, noon

MARCH, APRIL, MAY = (date(2025, month, 1) for month in (3, 4, 5))
WARNING = [["Leaf A30", "2025-03-21"]]
OLD_WARNING = [["Leaf 30 of bank X2", "2025-03-21"]]


def shown(machine, month=MARCH):
    while services.rebuild_next_quarter():
        pass
    return {section.heading: section.rows for section in Month(machine, month).sections}


def sign_month(user, machine, month=MARCH):
    before = shown(machine, month)
    services.sign_month(user, machine, month, "", seen=Month(machine, month).evidence)
    return before


@pytest.mark.parametrize("tolerance_mm", [0.2, 0.8])
def test_later_limits_change_nothing_in_a_signed_month(records, machine, physicist, tolerance_mm):
    records.drifting()
    signed = sign_month(physicist, machine)
    set_limits(physicist, machine, "", {"leaf_rms_tolerance_mm": tolerance_mm}, "New policy")
    assert shown(machine) == signed and signed["Drift warnings"] == WARNING
    month = Month(machine, MARCH)
    assert not list(month.cautions())
    assert selectors.tolerances(month.selection)[METRICS["leaf_rms_mm"]] == 0.35


def test_limits_apply_from_the_day_on_which_they_were_set(records, machine, physicist):
    values = {"leaf_rms_tolerance_mm": 0.1}
    LimitSet.objects.create(machine=machine, values=values, set_by=physicist, set_at=noon(20))
    for number in range(25):
        records.field(noon(number), {(1, 29): 0.065 * (number > 12)})  # too little for the default limits
    services.rebuild_next_quarter()
    warning = DriftWarning.objects.get()
    assert (warning.first_day, warning.limit_mm) == (day(20), 0.1)


def test_a_late_service_is_shown_beside_what_was_signed(records, machine, physicist, physicist_client):
    records.drifting()
    sign_month(physicist, machine)
    record_service(physicist, machine, "mlc", day(17), "Found in the engineer's book")
    found = shown(machine)
    assert (found["Drift warnings (as signed)"], found["Drift warnings (now, not signed)"]) == (WARNING, [])
    assert found["Service events (as signed)"] == []
    assert found["Service events (now, not signed)"][0][:2] == ["2025-03-20", "MLC service"]
    path = f"/trends/{machine.pk}/month/?month=2025-03"
    assert "last signed, in Drift warnings and Service events." in physicist_client.get(path).text
    assert "Leaf A30" in physicist_client.get(f"{path}&export=csv").getvalue().decode()
    assert physicist_client.get(f"{path}&export=pdf").content.startswith(b"%PDF")

    sign_month(physicist, machine)
    assert shown(machine)["Drift warnings"] == []
    with pytest.raises(DatabaseError), transaction.atomic():
        SignedMonth.objects.update(sections=[])


def test_a_warning_stays_in_every_month_until_the_service_that_ends_it(records, machine, physicist):
    records.drifting()  # last seen on 27 March
    signed = sign_month(physicist, machine, APRIL)
    record_service(physicist, machine, "mlc", date(2025, 5, 2), "New motor")
    assert shown(machine, APRIL) == signed
    months = (MARCH, APRIL, MAY, date(2025, 6, 1))
    assert [shown(machine, month)["Drift warnings"] for month in months] == [WARNING, WARNING, WARNING, []]

    withdraw_service(physicist, service_events().get(), "It was Linac 2")
    assert DriftWarning.objects.get().state == "open"
    assert shown(machine, MAY)["Service events"] == []


def test_a_warning_that_was_serviced_on_its_first_day_stays_in_its_month(records, machine, physicist):
    records.drifting(days=19)
    record_service(physicist, machine, "mlc", day(18), "The same evening")
    assert shown(machine)["Drift warnings"] == WARNING
    assert DriftWarning.objects.get().state == "serviced"


def sign_as_an_earlier_release(user, machine):
    """Those had fewer tables, and named leaves as DICOM does."""
    month, old_rows = Month(machine, MARCH), {"Drift warnings": OLD_WARNING}
    tables = [
        replace(one, rows=old_rows.get(one.topic, one.rows))
        for one in month.current
        if one.topic not in ADDED_LATER
    ]
    evidence = digest([machine.pk, month.name, [(one.heading, one.rows) for one in tables]])
    return sign(user, "month.reviewed", month.meaning, machine, seen=evidence, current=evidence), tables


def test_new_tables_and_names_undo_no_earlier_signature(records, machine, physicist):
    records.drifting()
    records.delivered(noon(3), 0.4)
    shown(machine)
    signature, tables = sign_as_an_earlier_release(physicist, machine)
    SignedMonth.objects.create(signature=signature, machine=machine, month=MARCH, sections=tables)
    assert not list(Month(machine, MARCH).cautions())
    assert shown(machine)["Drift warnings"] == OLD_WARNING
    assert len(shown(machine)["Delivered dose (not signed)"]) == 1

    sign_month(physicist, machine)
    assert not list(Month(machine, MARCH).cautions())
    records.check(noon(4), 1.0)
    assert "last signed, in Dose checks." in "".join(Month(machine, MARCH).cautions())


@pytest.mark.parametrize("still_as_signed", [True, False])
def test_a_month_signed_before_figures_were_stored_gains_them_if_they_match(
    records, machine, physicist, still_as_signed
):
    records.drifting()
    shown(machine)
    sign_as_an_earlier_release(physicist, machine)
    with connection.cursor() as cursor:
        cursor.execute(import_module("apps.trends.migrations.0002_signed_months").FILL)
    if not still_as_signed:
        records.measure(noon(3), 80)
    services.keep_earlier_signed_months()
    record_service(physicist, machine, "mlc", day(17), "Late")
    assert shown(machine).get("Drift warnings (as signed)") == (OLD_WARNING if still_as_signed else None)
    assert any("changed since" in caution for caution in Month(machine, MARCH).cautions())
