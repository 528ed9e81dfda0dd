from apps.machines.limits import LimitBook
from apps.machines.models import Clinic, Machine, ServiceEvent
from tests.routes.site import opens, submits

opens("machines:list", shows="Linac 1")
opens("machines:detail", "machine", shows="Replaced a fan")


@submits("machines:add")
def add(site):
    site.submit(site.open("machines:add"), name="Linac 9")
    assert Machine.objects.filter(name="Linac 9").exists()


@submits("machines:edit")
def edit(site):
    site.submit(site.open("machines:edit", site.rows.machine), plan_name="TB1")
    assert Machine.objects.get(pk=site.rows.machine).plan_name == "TB1"


@submits("machines:clinic")
def clinic(site):
    site.submit(site.open("machines:clinic"), name="North")
    assert Clinic.objects.get().name == "North"


@submits("machines:limits")
def limits(site):
    site.submit(
        site.open("machines:limits", site.rows.machine), rate_tolerance_percent=96, reason="Our own data"
    )
    assert LimitBook().rates(site.rows.machine).rate_tolerance_percent == 96


@submits("machines:service")
def service(site):
    site.submit(site.open("machines:service", site.rows.machine), description="Replaced a leaf motor")
    assert ServiceEvent.objects.get(description="Replaced a leaf motor").machine_id == site.rows.machine


@submits("machines:service_correct")
def correct_service(site):
    site.submit(
        site.open("machines:service_correct", site.rows.service), description="Two fans", reason="Typo"
    )
    assert ServiceEvent.objects.get(supersedes=site.rows.service).description == "Two fans"


@submits("machines:service_withdraw")
def withdraw_service(site):
    site.submit(site.open("machines:service_withdraw", site.rows.service), reason="It was put off")
    assert ServiceEvent.objects.get(supersedes=site.rows.service).is_withdrawal
