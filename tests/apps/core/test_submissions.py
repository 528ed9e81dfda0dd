import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace

import pytest
from django.contrib.messages import get_messages
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.db.models import F
from django.test import Client

from apps.accounts.models import User
from apps.audit.models import Entry
from apps.core.models import Submission
from apps.core.stamps import STALE
from apps.core.submissions import REMEMBERED_FOR
from apps.intake.models import Run
from apps.machines.models import ServiceEvent
from tests.pages import open_form
from tests.support import PASSWORD

SERVICE = {"description": "Replaced a leaf motor", "kind": "other"}


def unanswered(form):
    """The form in a browser that has not seen the answer to its first click."""
    client = Client(enforce_csrf_checks=True)
    client.cookies = deepcopy(form.client.cookies)
    return replace(form, client=client)


def at_once(*sendings):
    start = threading.Barrier(len(sendings))

    def send(form, typed):
        try:
            start.wait()
            return form.submit(**typed)
        finally:
            connection.close()

    with ThreadPoolExecutor(len(sendings)) as pool:
        return list(pool.map(send, *zip(*sendings, strict=True)))


@pytest.fixture
def service_form(physicist_client, machine):
    return lambda: open_form(physicist_client, f"/machines/{machine.pk}/service/")


def test_a_double_click_stores_once_and_answers_alike(service_form):
    form = service_form()
    first, second = form.submit(**SERVICE), form.submit(**SERVICE)
    assert (second.status_code, second.url) == (302, first.url)
    assert ServiceEvent.objects.count() == 1


def test_other_values_and_a_page_opened_again_are_no_repeat(service_form):
    form = service_form()
    form.submit(**SERVICE)
    form.submit(**SERVICE | {"description": "Replaced another"})
    service_form().submit(**SERVICE)
    assert ServiceEvent.objects.count() == 3


def test_a_refusal_is_not_remembered_and_an_answer_is_forgotten(service_form):
    assert service_form().submit(description="").status_code == 200
    assert not Submission.objects.exists()
    service_form().submit(**SERVICE)
    Submission.objects.update(answered_at=F("answered_at") - REMEMBERED_FOR)
    service_form().submit(**SERVICE | {"description": "Replaced another"})
    assert Submission.objects.count() == 1


def test_an_upload_is_a_repeat_only_with_the_same_content(physicist_client):
    form = open_form(physicist_client, "/intake/upload/")
    urls = [form.submit(uploads=SimpleUploadedFile("a.dcm", data)).url for data in (b"1", b"1", b"2")]
    assert urls[0] == urls[1] != urls[2]
    assert Run.objects.count() == 2


@pytest.mark.parametrize("was_read", [False, True])
def test_a_repeat_says_once_what_the_first_said(client, make_user, was_read):
    client.force_login(make_user("chief", "administrator"))
    form = open_form(client, "/machines/clinic/")
    form.submit(name="North", follow=was_read)
    page = form.submit(name="North", follow=True)
    assert [str(message) for message in get_messages(page.wsgi_request)] == ["Saved."]


def test_a_double_click_on_log_in_logs_in_once(client, physicist):
    form = open_form(client, "/accounts/login/")
    again = unanswered(form)
    for click in (form, again):
        click.submit(username="physicist", password=PASSWORD)
    assert again.client.get("/jobs/").status_code == 200
    assert Entry.objects.filter(action="login.succeeded").count() == 1


def test_a_repeat_does_not_bring_back_a_session_that_ended(client, physicist):
    form = open_form(client, "/accounts/login/")
    again = unanswered(form)
    form.submit(username="physicist", password=PASSWORD)
    client.post("/accounts/logout/")
    again.submit(username="physicist", password=PASSWORD)
    assert again.client.get("/jobs/").status_code == 302


def test_a_double_click_on_change_password_keeps_the_person_logged_in(physicist_client):
    form = open_form(physicist_client, "/accounts/password/")
    again, new = unanswered(form), "another long password"
    form.submit(old_password=PASSWORD, new_password1=new, new_password2=new)
    page = again.submit(old_password=PASSWORD, new_password1=new, new_password2=new, follow=True)
    assert page.wsgi_request.user.is_authenticated
    assert "Your password is changed" in page.text


@pytest.mark.django_db(transaction=True)
def test_submissions_at_the_same_moment(client, make_user, physicist, service_form):
    form = service_form()
    answers = at_once(*[(unanswered(form), SERVICE) for _ in range(4)])
    assert {answer.status_code for answer in answers} == {302}
    assert ServiceEvent.objects.count() == 1

    client.force_login(make_user("chief", "administrator"))
    colleagues = [unanswered(open_form(client, physicist.get_absolute_url())) for _ in range(4)]
    answers = at_once(*[(form, {"full_name": f"Name {n}"}) for n, form in enumerate(colleagues)])
    (winner,) = [n for n, answer in enumerate(answers) if STALE not in answer.text]
    assert User.objects.get(pk=physicist.pk).full_name == f"Name {winner}"


def test_a_repeat_from_another_browser_is_not_given_the_senders_session(physicist_client, machine, settings):
    form = open_form(physicist_client, f"/machines/{machine.pk}/limits/")
    assert form.submit(reason="Stricter", rate_tolerance_percent=96).status_code == 302
    del physicist_client.cookies[settings.SESSION_COOKIE_NAME]
    form.submit(reason="Stricter", rate_tolerance_percent=96)
    assert physicist_client.get("/").url.startswith("/accounts/login/")
