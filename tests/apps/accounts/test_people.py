import logging
import time

import pytest
from django.conf import settings

from apps.accounts.models import User
from apps.accounts.services import first_login, save_user
from apps.audit.models import Entry
from ml_engine.errors import InputError
from qaplatform.logs import WithoutErrorText
from tests.support import PASSWORD


def log_in(client, username, password=PASSWORD):
    return client.post("/accounts/login/", {"username": username, "password": password}).status_code


def test_five_wrong_passwords_lock_the_account_in_any_letter_case(client, physicist):
    for name in ("physicist", "Physicist", "PHYSICIST", "physicisT", "pHysicist"):
        log_in(client, name, "wrong")
    assert log_in(client, "physicist") == 429
    assert Entry.objects.filter(action="login.locked").exists()
    save_user(None, physicist, "another long password")
    assert log_in(client, "physicist", "another long password") == 302


def test_logins_are_audited_without_what_was_typed(client, physicist):
    log_in(client, "my secret password", "wrong")
    log_in(client, "physicist")
    assert [entry.summary for entry in Entry.objects.filter(action__startswith="login")] == [
        "Logged in",
        "Password refused for an unknown user name",
    ]


def test_an_idle_session_ends_even_while_a_page_polls(physicist_client, monkeypatch):
    start_s = time.time()
    physicist_client.get("/jobs/")
    monkeypatch.setattr(time, "time", lambda: start_s + settings.IDLE_TIMEOUT_S - 60)
    assert physicist_client.get("/jobs/", headers={"HX-Request": "true"}).status_code == 200
    monkeypatch.setattr(time, "time", lambda: start_s + settings.IDLE_TIMEOUT_S + 60)
    assert physicist_client.get("/jobs/").status_code == 302


def test_the_first_password_is_made_anew_only_until_someone_logs_in(client, db):
    first, second = first_login(), first_login()
    assert (log_in(client, "admin", first.password), log_in(client, "admin", second.password)) == (200, 302)
    assert first_login() is None
    assert User.objects.get().password not in str(list(Entry.objects.values()))


def test_the_last_administrator_cannot_be_removed(make_user):
    user = make_user("only", "administrator")
    user.is_active = False
    with pytest.raises(InputError, match="nobody"):
        save_user(user, user)


def test_an_errors_text_stays_out_of_the_logs():
    patient = "-".join(["PAT", "0042"])
    try:
        raise KeyError(patient)
    except KeyError as error:
        line = logging.LogRecord(
            "test", logging.ERROR, "", 0, "Failed", (), (KeyError, error, error.__traceback__)
        )
    text = WithoutErrorText().format(line)
    assert "KeyError" in text
    assert patient not in text
