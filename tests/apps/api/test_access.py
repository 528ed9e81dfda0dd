"""Every operation, found from the API itself: anonymous, forbidden and allowed."""

import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from apps.accounts.models import User
from apps.api.models import Token
from apps.api.root import api as the_api
from apps.api.services import create_token
from apps.audit.models import Entry
from apps.core.access import ABILITIES, Can
from tests.pages import open_form

# Stated here and not read from the code, so that a change to a need is a change to a test.
NEEDS = {
    "GET /api/me": Can.OWN_ACCOUNT,
    "GET /api/openapi.json": Can.OWN_ACCOUNT,
    "POST /api/uploads": Can.OPERATE,
    "POST /api/runs": Can.OPERATE,
    "POST /api/results": Can.PHYSICS,
    "POST /api/point-doses": Can.PHYSICS,
    "POST /api/machine-tests": Can.PHYSICS,
    "POST /api/machine-tests/{id}/correct": Can.PHYSICS,
    "POST /api/machine-tests/{id}/withdraw": Can.PHYSICS,
    "POST /api/point-doses/{id}/correct": Can.PHYSICS,
    "POST /api/point-doses/{id}/withdraw": Can.PHYSICS,
    "POST /api/plans/{id}/first-treatment": Can.PHYSICS,
    "POST /api/result-sheets": Can.PHYSICS,
    "POST /api/results/{id}/withdraw": Can.PHYSICS,
}
OPERATIONS = ["GET /api/openapi.json"] + [
    f"{method.upper()} {path}"
    for path, methods in the_api.get_openapi_schema(path_prefix="/api/")["paths"].items()
    for method in methods
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operation_follows_the_roles(operation, api_as, make_user, client):
    method, path = re.sub(r"{\w+}", "999999", operation).split()
    needed = NEEDS.get(operation, Can.VIEW) if method == "GET" else NEEDS[operation]
    anonymous = client.generic(method, path)
    assert (anonymous.status_code, anonymous["WWW-Authenticate"]) == (401, "Bearer")
    for role, abilities in [*ABILITIES.items(), (None, set())]:
        user = make_user(role, role) if role else make_user("nobody")
        status = api_as(user).generic(method, path).status_code
        assert status in ({200, 404, 422} if needed in abilities | {Can.OWN_ACCOUNT} else {403}), role
        assert api_as(user, may_write=False).generic(method, path).status_code == (
            status if method == "GET" else 403
        )
        client.force_login(user)
        assert client.generic(method, path).status_code == (status if method == "GET" else 401)


def test_a_token_is_shown_once_stored_as_a_hash_and_revoked(physicist_client):
    secret = physicist_client.post("/api/tokens/add/", {"name": "Script", "days": 7}).context["secret"]
    script = Client(headers={"Authorization": f"Bearer {secret}"})
    assert script.get("/api/me").json()["username"] == "physicist"
    token = Token.objects.get()
    assert token.used_at and not token.may_write
    kept = [physicist_client.get("/api/tokens/").text, *Token.objects.values(), *Entry.objects.values()]
    assert secret[4:] not in str([*kept, dict(physicist_client.session)])
    assert script.get("/plans/").status_code == 302  # it opens no page
    physicist_client.post(f"/api/tokens/{token.pk}/revoke/")
    assert script.get("/api/me").json() == {"detail": "That token is revoked."}


def test_a_reload_shows_the_same_token_while_it_is_valid(physicist_client):
    form = open_form(physicist_client, "/api/tokens/add/")
    secret = form.submit(name="Script").context["secret"]
    assert form.submit(name="Script").context["secret"] == secret
    assert Token.objects.count() == 1
    assert open_form(physicist_client, "/api/tokens/add/").submit(name="Script").context["secret"] != secret
    Token.objects.update(revoked_at=timezone.now())
    assert "no longer valid" in form.submit(name="Script").text
    assert Token.objects.count() == 2


def test_only_its_owner_or_an_administrator_sees_and_revokes_a_token(physicist, make_user, client):
    create_token(physicist, "Nightly export")
    token = Token.objects.get()
    for role, may in (("viewer", False), ("administrator", True)):
        client.force_login(make_user(role, role))
        assert ("Nightly export" in client.get("/api/tokens/").text) == may
        client.post(f"/api/tokens/{token.pk}/revoke/")
        assert Token.objects.get().state == ("Revoked" if may else "Valid")


def test_a_token_ends_with_its_time_and_its_account(api, client):
    Token.objects.update(expires_at=timezone.now())
    assert "expired" in api.get("/api/me").text
    Token.objects.update(expires_at=timezone.now() + timedelta(days=1))
    User.objects.update(is_active=False)
    assert "switched off" in api.get("/api/me").text
    User.objects.update(is_active=True)
    assert api.get("/api/me").status_code == 200
    for _ in range(5):
        client.post("/accounts/login/", {"username": "Physicist", "password": "wrong"})
    assert (api.get("/api/me").status_code, "locked out" in api.get("/api/me").text) == (401, True)


@pytest.mark.parametrize("header", ["Bearer qap_wrong", "Bearer", "Basic abc", "Bearer \xff\0"])
def test_a_bad_token_does_not_fall_back_on_the_session(physicist_client, header):
    assert physicist_client.get("/api/me", headers={"Authorization": header}).status_code == 401


def test_the_rate_is_limited_for_each_person(api, api_as, make_user, monkeypatch):
    monkeypatch.setattr(the_api.throttle, "num_requests", 2)
    assert [api.get("/api/me").status_code for _ in range(3)] == [200, 200, 429]
    assert api_as(make_user("viewer", "viewer")).get("/api/me").status_code == 200


def test_reading_patients_and_downloading_are_audited(api, plan):
    def audited(path):
        before = Entry.objects.first().pk
        assert api.get(path).status_code == 200
        return list(
            Entry.objects.filter(pk__gt=before).order_by("pk").values_list("actor", "action", "patient")
        )

    opened = ("physicist", "record.opened", "P-17")
    assert audited(f"/api/plans/{plan.pk}") == audited(f"/api/fields/{plan.fields.first().pk}") == [opened]
    assert audited(f"/api/plans/{plan.pk}/report") == [opened, ("physicist", "data.exported", "P-17")]
    assert audited("/api/fields") == audited("/api/worklist") == [("physicist", "data.listed", "")]
