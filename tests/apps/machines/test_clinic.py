from datetime import time

import pytest

from apps.audit.models import Entry
from apps.core.stamps import STALE
from apps.machines.models import Clinic
from apps.machines.selectors import clinic
from tests.pages import form_in, open_form

PAGE = "/machines/clinic/"


@pytest.fixture
def in_utc(db):
    return Clinic.objects.create(time_zone="UTC")


def test_a_new_time_zone_is_saved_only_once_its_effect_was_shown(administrator_client, in_utc):
    warning = open_form(administrator_client, PAGE).submit(time_zone="Asia/Kolkata")
    assert "12:00 will show as 17:30" in warning.text and clinic().time_zone == "UTC"
    again = form_in(warning).submit(time_zone="Asia/Tokyo", zone_reason="Set-up slip")
    assert "12:00 will show as 21:00" in again.text and clinic().time_zone == "UTC"
    assert form_in(again).submit(zone_reason="").status_code == 200
    form_in(again).submit()
    assert clinic().time_zone == "Asia/Tokyo"
    assert Entry.objects.get(action="clinic.changed").reason == "Set-up slip"


def test_an_older_page_does_not_undo_a_colleagues_change(administrator_client, in_utc):
    earlier = open_form(administrator_client, PAGE)
    open_form(administrator_client, PAGE).submit(nightly_at="03:15")
    assert STALE in earlier.submit(name="St Luke's").text
    assert clinic().nightly_at == time(3, 15)
