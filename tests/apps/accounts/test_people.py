import logging
import time

import pytest
from django.conf import settings
from django.test import Client

from apps.accounts.models import User
from apps.accounts.services import first_login, save_user
from apps.api.services import create_token
from apps.audit.models import Entry
from apps.core.middleware import NOT_DONE
from ml_engine.errors import InputError
from qaplatform.logs import WithoutErrorText
from tests.pages import form_in, open_form
from tests.support import PASSWORD

NEW_PASSWORD = "another long password"


def log_in(client, username, password=PASSWORD):
    return client.post("/accounts/login/", {"username": username, "password": password}).status_code


@pytest.fixture
def admin(make_user):
    client = Client()
    client.force_login(make_user("chief", "administrator"))
    return client


@pytest.fixture
def script(physicist):
    return Client(headers={"Authorization": f"Bearer {create_token(physicist, 'A script')}"})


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


def test_changing_ones_password_keeps_this_session_and_ends_the_rest(physicist_client, physicist, script):
    elsewhere = Client()
    elsewhere.force_login(physicist)
    form = open_form(physicist_client, "/accounts/password/")
    form.submit(old_password=PASSWORD, new_password1=NEW_PASSWORD, new_password2=NEW_PASSWORD)
    assert [one.get("/jobs/").status_code for one in (physicist_client, elsewhere)] == [200, 302]
    assert script.get("/api/me").status_code == 401
    assert (log_in(Client(), "physicist"), log_in(Client(), "physicist", NEW_PASSWORD)) == (200, 302)


def test_guessing_at_the_old_password_locks_the_account(physicist_client):
    form = open_form(physicist_client, "/accounts/password/")
    assert [form.submit(old_password=f"guess {n}").status_code for n in range(5)] == [200] * 4 + [429]


@pytest.mark.parametrize("change", [{"is_active": False}, {"new_password": NEW_PASSWORD}])
def test_sessions_and_tokens_end_for_good(admin, physicist, physicist_client, script, change):
    open_form(admin, physicist.get_absolute_url()).submit(**change)
    tokens = admin.get("/api/tokens/").text
    assert "Revoked</span>" in tokens and "Valid</span>" not in tokens
    open_form(admin, physicist.get_absolute_url()).submit(is_active="on")
    assert User.objects.get(pk=physicist.pk).is_active
    assert physicist_client.get("/jobs/").status_code == 302
    assert script.get("/api/me").json() == {"detail": "That token is revoked."}
    assert Entry.objects.get(action="token.revoked").actor == "chief"


def test_other_changes_end_nothing(admin, physicist, physicist_client, script):
    assert open_form(admin, physicist.get_absolute_url()).submit(full_name="New Name").status_code == 302
    assert (physicist_client.get("/jobs/").status_code, script.get("/api/me").status_code) == (200, 200)


def test_a_new_persons_password_may_not_be_their_user_name(admin):
    name = "medical.physicist"
    refusal = open_form(admin, "/accounts/people/add/").submit(
        username=name, roles="viewer", new_password=name
    )
    assert "too similar to the user name" in refusal.text
    assert not User.objects.filter(username=name).exists()


def test_a_lock_out_is_shown_and_can_be_lifted(admin, client, physicist, script):
    for _ in range(5):
        assert "Locked out" not in admin.get("/accounts/people/").text
        log_in(client, "PHYSICIST", "wrong")
    assert admin.get("/accounts/people/").text.count("Locked out") == 1
    assert "Owner locked out" in admin.get("/api/tokens/").text
    page = open_form(admin, physicist.get_absolute_url(), "Lift the lock-out").submit(follow=True)
    assert "Locked out" not in page.text
    assert (log_in(client, "physicist"), script.get("/api/me").status_code) == (302, 200)


def test_a_form_sent_after_the_session_ended_leads_back_to_its_page(physicist_client):
    form = open_form(physicist_client, "/audit/", "Verify the chain")
    physicist_client.session.flush()
    page = form_in(form.submit(follow=True)).submit(username="physicist", password=PASSWORD, follow=True)
    assert (page.status_code, page.wsgi_request.path) == (200, "/audit/")
    assert NOT_DONE in page.text
    assert NOT_DONE not in physicist_client.get("/audit/").text


def test_a_form_from_before_the_last_login_is_refused_in_words(physicist):
    client = Client(enforce_csrf_checks=True)
    client.force_login(physicist)
    form = open_form(client, "/audit/", "Verify the chain")
    open_form(client, "/accounts/login/").submit(username="physicist", password=PASSWORD)
    refusal = form.submit()
    assert (refusal.status_code, "Nothing was saved or signed" in refusal.text) == (403, True)
