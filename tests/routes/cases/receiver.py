from apps.receiver.models import Listener, Sender
from tests.routes.site import opens, submits

opens("receiver:settings", shows="Planning")


@submits("receiver:edit")
def edit(site):
    site.submit(site.open("receiver:edit"), ae_title="QA", address="127.0.0.1")
    assert Listener.objects.get().ae_title == "QA"


@submits("receiver:switch_on")
def switch_on(site):
    site.submit(site.open("receiver:settings"), "Switch on")
    assert Listener.objects.get().enabled


@submits("receiver:switch_off")
def switch_off(site):
    Listener.objects.create(enabled=True)
    site.submit(site.open("receiver:settings"), "Switch off")
    assert not Listener.objects.get().enabled


@submits("receiver:sender_add")
def add_sender(site):
    site.submit(site.open("receiver:sender_add"), name="Archive", ae_title="PACS", address="127.0.0.1")
    assert Sender.objects.get(name="Archive").allowed


@submits("receiver:sender")
def edit_sender(site):
    site.submit(site.open("receiver:sender", site.rows.sender), allowed=False)
    assert not Sender.objects.get().allowed
