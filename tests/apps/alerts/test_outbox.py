import pytest

from apps.alerts.models import Alert, Mail, MailServer
from apps.audit.models import Entry
from apps.core.stamps import STALE
from apps.dashboard.completeness import Completeness
from apps.jobs.models import Standby
from tests.pages import open_form


def raise_one(key="run:1"):
    Alert.objects.create(key=key, kind="run", text="It failed.", page="/")


def notices():
    return [notice.text for notice in Completeness().notices if notice.page == "/alerts/"]


@pytest.fixture
def admin_client(client, make_user):
    client.force_login(make_user("admin", "administrator"))
    return client


@pytest.fixture
def form(post_office):
    return {
        "enabled": "on",
        "host": "127.0.0.1",
        "port": post_office.port,
        "security": "starttls",
        "authority": post_office.authority.cert_pem.bytes().decode(),
        "username": "qa",
        "new_password": post_office.password,
        "sender": "qa@clinic.example",
        "site": "https://qa.clinic.example",
    }


def test_while_the_server_is_down_an_alert_is_visible_and_retried(
    server, post_office, clock, physicist_client
):
    clock.tick()
    post_office.close()
    raise_one()
    clock.tick()
    assert "1 mail could not be sent yet" in physicist_client.get("/").text
    assert "Connection refused" in physicist_client.get("/alerts/").text
    for _ in range(8):
        clock.tick(minutes=15)
    assert Mail.objects.get(kind="alert").attempts == 9
    post_office.open()
    for _ in range(2):
        clock.tick(minutes=15)
    assert len(post_office.of("alert")) == 1
    assert notices() == []


def test_a_mail_that_the_server_rejects_holds_up_no_other(server, post_office, clock):
    Alert.objects.create(key="run:1", kind="run", text="Taken for spam.", page="/")
    for _ in range(2):
        clock.tick(minutes=1)
    assert len(post_office.of("digest")) == 1
    assert Mail.objects.get(state="waiting").problem.endswith("answered: 554 Rejected.")


def test_try_again_now_does_not_wait(server, post_office, clock, physicist_client):
    post_office.close()
    clock.tick()
    post_office.open()
    clock.tick(seconds=15)
    assert post_office.mails == []
    physicist_client.post("/alerts/retry/")
    clock.run_jobs()
    assert len(post_office.mails) == 1


def test_mail_that_was_given_up_stays_unsent(server, post_office, clock, admin_client):
    post_office.close()
    clock.tick()
    assert "gave it up" in admin_client.post(f"/alerts/{Mail.objects.get().pk}/give-up/", follow=True).text
    post_office.open()
    clock.tick(hours=1)
    assert (post_office.mails, notices()) == ([], [])


def test_only_the_address_that_was_put_off_is_tried_again(server, post_office, clock, make_user):
    make_user("second", "physicist"), make_user("gone", "physicist"), make_user("viewer", "viewer")
    post_office.refusals = {"second@clinic.example": "450 Busy", "gone@clinic.example": "550 No such person"}
    clock.tick()
    del post_office.refusals["second@clinic.example"]
    for _ in range(2):
        clock.tick(minutes=15)
    assert post_office.envelopes == [["physicist@clinic.example"], ["second@clinic.example"]]
    assert Mail.objects.get().problem == "gone@clinic.example was refused: 550 No such person."
    assert notices() == ["The latest mail did not reach everyone."]


def test_mail_that_reaches_nobody_is_not_sent(server, post_office, clock, physicist):
    post_office.refusals = {physicist.email: "550 Relaying denied"}
    clock.tick()
    assert Mail.objects.get().state == "waiting"
    physicist.is_active = False
    physicist.save()
    clock.tick(minutes=1)
    assert Mail.objects.get(state="waiting").problem.startswith("Nobody has a mail address")


def test_nothing_is_attempted_without_a_server_or_sent_when_one_is_added(server, post_office, clock):
    MailServer.objects.update(enabled=False)
    raise_one()
    clock.tick()
    assert Mail.objects.get().attempts == 0
    assert notices() == ["An alert was not mailed, since no mail server is in use."]
    MailServer.objects.update(enabled=True)
    clock.tick(days=1)
    assert (len(post_office.of("digest")), post_office.of("alert")) == (1, [])


def test_the_demo_sends_nothing(server, post_office, clock, settings, admin_client):
    settings.DEMO = True
    raise_one()
    clock.tick()
    admin_client.post("/alerts/test/")
    assert list(Mail.objects.values_list("problem", flat=True)) == ["The demo sends no mail."] * 2
    assert post_office.mails == []


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_the_test_button_sends_and_the_password_stays_hidden(post_office, admin_client, form, security):
    post_office.open(security)
    admin_client.post("/alerts/server/", form | {"security": security})
    admin_client.post(
        "/alerts/server/", form | {"security": security, "new_password": "", "also_to": "a@b.example"}
    )
    assert (
        "took the test mail for a@b.example, admin@" in admin_client.post("/alerts/test/", follow=True).text
    )
    assert len(post_office.of("test")) == 1
    shown = admin_client.get("/alerts/server/").text + str(list(Entry.objects.values()))
    assert post_office.password[-10:] not in shown


@pytest.mark.parametrize(
    ("opened", "wrong", "words"),
    [
        (["starttls"], {"authority": ""}, "is not trusted"),
        (["tls"], {"authority": "", "security": "tls"}, "is not trusted"),
        (["starttls", "other.example"], {}, "is not trusted"),
        (["starttls"], {"new_password": "another"}, "refused the user name or password"),
        (["none"], {}, "STARTTLS extension not supported"),
    ],
)
def test_the_test_button_names_the_fault(post_office, admin_client, form, opened, wrong, words):
    post_office.open(*opened)
    admin_client.post("/alerts/server/", form | wrong)
    assert words in admin_client.post("/alerts/test/", follow=True).text
    assert (post_office.mails, notices()) == ([], [])


@pytest.mark.parametrize(
    "wrong",
    [
        {"security": "none"},
        {"new_password": "", "host": "localhost"},
        {"authority": "not a certificate"},
        {"host": "smtp://relay"},
        {"site": "javascript:x"},
    ],
)
def test_unsafe_or_senseless_settings_are_refused(admin_client, form, wrong):
    admin_client.post("/alerts/server/", form)
    assert admin_client.post("/alerts/server/", form | wrong).context["form"].errors


def test_an_alert_that_waits_for_the_next_mail_is_shown_with_its_time(server, clock, physicist_client):
    raise_one()
    clock.tick()
    assert "not yet in a mail" not in physicist_client.get("/alerts/").text
    raise_one("run:2")
    clock.tick(minutes=1)
    page = physicist_client.get("/alerts/").text
    assert "1 alert not yet in a mail" in page and "It failed." in page
    assert "Held until 2026-03-02 12:05" in page


def test_a_paused_copy_sends_nothing_and_loses_nothing(server, post_office, clock, admin_client):
    Mail.objects.create(kind="alert", subject="QA alert: from before the backup")
    raise_one()
    Standby.objects.create()
    clock.tick(hours=7)
    for button in ("test", "retry"):
        assert "is paused" in admin_client.post(f"/alerts/{button}/", follow=True).text
    clock.run_jobs()
    assert post_office.mails == []
    Standby.objects.all().delete()
    clock.tick()
    assert (len(post_office.of("alert")), len(post_office.of("digest"))) == (2, 1)


def test_a_tick_with_the_clock_a_year_ahead_stops_no_mail(server, post_office, clock):
    post_office.close()
    raise_one()
    clock.tick(days=365)
    post_office.open()
    clock.tick(days=-365)
    raise_one("run:2")
    clock.tick()
    assert len(post_office.of("alert")) == 2
    assert [mail["Subject"][:20] for mail in post_office.of("digest")] == ["QA digest 2026-03-02"]
    clock.tick(days=365)
    assert post_office.of("digest")[-1]["Subject"].startswith("QA digest 2027-03-02")


def test_a_form_opened_earlier_does_not_undo_a_colleagues_change(server, admin_client):
    earlier, later = (open_form(admin_client, "/alerts/server/") for _ in range(2))
    later.submit(also_to="chief@clinic.example")
    assert STALE in earlier.submit(port="2525").text
    assert MailServer.objects.values_list("port", "also_to").get() == (server.port, ["chief@clinic.example"])


def test_a_double_click_sends_one_test_mail(server, post_office, admin_client):
    button = open_form(admin_client, "/alerts/", "Send a test mail")
    button.submit(), button.submit()
    assert len(post_office.of("test")) == 1
