from datetime import date, timedelta

import pytest
from django.dispatch import Signal

from apps.audit.models import Entry
from apps.core.stamps import STALE
from apps.machines import signals
from apps.machines.models import Machine, ServiceEvent
from apps.machines.selectors import service_events, today
from apps.machines.services import correct_service, record_service, save_machine, withdraw_service
from ml_engine.errors import InputError
from tests.pages import open_form

SETTINGS = {"name": "Linac 1", "mlc": "millennium120", "dynalog_leaf_scale": 1.96078, "in_service": "on"}
DAY = date(2025, 3, 4)


@pytest.fixture
def news():
    """What the app announces, as (signal's name, its arguments)."""
    heard, names = [], {one: name for name, one in vars(signals).items() if isinstance(one, Signal)}

    def listen(signal, sender, **arguments):
        heard.append((names[signal], arguments))

    for signal in names:
        signal.connect(listen)
    yield heard
    for signal in names:
        signal.disconnect(listen)


def test_a_change_of_settings_is_announced_with_what_changed(administrator_client, machine, news):
    values = SETTINGS | {"working_days": [0, 1, 2, 3, 4], "dynalog_leaf_scale": 1.966, "serial": "H191234"}
    administrator_client.post(f"/machines/{machine.pk}/edit/", values)
    assert news == [("machine_changed", {"machine": machine, "changed": {"dynalog_leaf_scale", "serial"}})]


def test_two_machines_cannot_share_a_serial_number_but_both_may_lack_one(administrator_client, machine):
    Machine.objects.create(name="Linac 2", serial="H191234")
    page = administrator_client.post("/machines/add/", SETTINGS | {"name": "Linac 3", "serial": "h191234"})
    assert "Another machine has that serial number." in page.text
    administrator_client.post("/machines/add/", SETTINGS | {"name": "Linac 3"})
    assert Machine.objects.filter(serial="").count() == 2


@pytest.mark.parametrize("day", ["2072-01-05", "0027-01-05", "0001-01-01", "9999-12-31", 91])
def test_a_service_with_a_mistyped_year_is_refused(physicist_client, machine, day):
    day = today() + timedelta(days=day) if isinstance(day, int) else day
    values = {"kind": "mlc", "day": day, "description": "New motor"}
    assert "Check the year" in physicist_client.post(f"/machines/{machine.pk}/service/", values).text
    assert not ServiceEvent.objects.exists()


def test_a_service_under_the_wrong_linac_is_corrected_whole(physicist_client, physicist, machine, news):
    old, other = (
        record_service(physicist, machine, "other", DAY, "Motor"),
        Machine.objects.create(name="Linac 2"),
    )
    values = {"machine": other.pk, "kind": "mlc", "day": "2025-04-03", "description": "Motor 31"}
    physicist_client.post(f"/machines/services/{old.pk}/correct/", values | {"reason": "Wrong room"})
    new = service_events().get()
    assert (new.machine, new.kind, new.day, new.description) == (other, "mlc", date(2025, 4, 3), "Motor 31")
    assert news[1:] == [("service_withdrawn", {"event": old}), ("service_recorded", {"event": new})]
    page = physicist_client.get(machine.get_absolute_url()).text
    assert "MLC service of Linac 2 on 2025-04-03" in page and "Wrong room" in page
    assert (
        "Corrected: Wrong room"
        in physicist_client.get(machine.get_absolute_url(), {"export": "csv"}).getvalue().decode()
    )
    assert Entry.objects.get(action="service.corrected").reason == "Wrong room"


def test_better_words_for_a_service_do_not_announce_it_again(physicist, machine, news):
    old = record_service(physicist, machine, "mlc", DAY, "Motr")
    correct_service(physicist, old, machine, "mlc", DAY, "Motor", "Typo")
    assert (len(news), service_events().get().description) == (1, "Motor")


def test_a_service_that_an_earlier_release_let_through_can_be_withdrawn(physicist_client, physicist, machine):
    event = ServiceEvent.objects.create(machine=machine, kind="mlc", day=date.min, recorded_by=physicist)
    physicist_client.post(f"/machines/services/{event.pk}/withdraw/", {"reason": "Never happened"})
    assert not service_events().exists()
    assert physicist_client.get(machine.get_absolute_url()).text.count("Never happened") == 1


def test_an_entry_is_superseded_only_once_and_only_with_a_reason(physicist, machine):
    event = record_service(physicist, machine, "mlc", DAY, "Motor")
    with pytest.raises(InputError, match="Give a reason"):
        withdraw_service(physicist, event, " ")
    corrected = correct_service(physicist, event, machine, "output", DAY, "Motor", "Wrong kind")
    with pytest.raises(InputError, match="already been corrected"):
        withdraw_service(physicist, event, "A colleague's older page")
    assert service_events().get() == corrected


def test_an_older_page_does_not_undo_a_change_to_the_machine(administrator_client, machine):
    earlier = open_form(administrator_client, f"/machines/{machine.pk}/edit/")
    machine.serial = "H191234"
    save_machine(None, machine)
    assert STALE in earlier.submit(plan_name="TB1").text
    assert Machine.objects.get().serial == "H191234"


def test_a_double_click_records_one_service(physicist_client, machine):
    form = open_form(physicist_client, f"/machines/{machine.pk}/service/")
    assert [form.submit(description="New motor").status_code for _ in range(2)] == [302, 302]
    assert ServiceEvent.objects.count() == 1
