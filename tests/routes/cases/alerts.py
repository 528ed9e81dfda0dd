from datetime import timedelta

from django.utils import timezone

from apps.alerts.models import Mail, MailServer
from tests.apps.alerts.conftest import PostOffice
from tests.routes.site import opens, submits

opens("alerts:list", shows="A run failed")
opens("alerts:mail", "mail", shows="See Today.")


def set_server(site, port):
    settings = {"host": "127.0.0.1", "port": port, "security": "none", "sender": "qa@clinic.example"}
    return site.submit(site.open("alerts:server"), also_to="physics@clinic.example", **settings)


@submits("alerts:server")
def server(site):
    set_server(site, 2525)
    assert str(MailServer.objects.get()) == "127.0.0.1:2525"


@submits("alerts:test")
def send_test(site):
    office = PostOffice()
    office.open()
    try:
        site.submit(set_server(site, office.port), "Send a test mail")
    finally:
        office.close()
    assert office.envelopes == [["physics@clinic.example"]]


@submits("alerts:retry")
def retry(site):
    page = set_server(site, 2525)
    Mail.objects.update(due_at=timezone.now() + timedelta(hours=1))
    site.submit(page, "Try again now")
    assert Mail.objects.get(pk=site.rows.mail).due_at <= timezone.now()


@submits("alerts:give_up")
def give_up(site):
    site.submit(site.open("alerts:mail", site.rows.mail), "Give it up")
    assert Mail.objects.get(pk=site.rows.mail).state == Mail.State.DROPPED
