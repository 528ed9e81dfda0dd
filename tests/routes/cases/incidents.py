from apps.incidents.models import Entry, Incident
from apps.machines.models import ServiceEvent
from tests.routes.site import opens, submits
from tests.support import PASSWORD

opens("incidents:list", shows="Couch")
opens("incidents:detail", "incident", shows="It jerks")
opens("incidents:pdf", "incident", shows="%PDF")


def state_of(site):
    return Incident.objects.get(pk=site.rows.incident).state


@submits("incidents:report")
def report(site):
    site.submit(site.open("incidents:report", site.rows.machine), part="leaf:1:30", text="A fence failed")
    assert Incident.objects.get(machine=site.rows.machine).name == "Leaf A31"


@submits("incidents:note")
def note(site):
    site.submit(site.open("incidents:note", site.rows.incident), reason="The engineer comes at two")
    assert Entry.objects.last().text == "The engineer comes at two"


@submits("incidents:service")
def service(site):
    site.submit(site.open("incidents:service", site.rows.incident), description="A new belt")
    assert ServiceEvent.objects.get(description="A new belt").machine.incidents.exists()


@submits("incidents:return")
def return_to_use(site):
    site.submit(site.open("incidents:return", site.rows.incident), text="It turns well", password=PASSWORD)
    assert state_of(site) == "returned"


@submits("incidents:mistake")
def mistake(site):
    site.submit(site.open("incidents:mistake", site.rows.incident), text="Another linac", password=PASSWORD)
    assert state_of(site) == "mistaken"


@submits("incidents:withdraw")
def withdraw(site):
    site.submit(site.open("incidents:withdraw", site.rows.incident_note), reason="Of another incident")
    assert Entry.objects.last().withdraws_id == site.rows.incident_note
