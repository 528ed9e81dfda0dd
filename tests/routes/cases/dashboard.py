from apps.intake.models import Folder, Run
from apps.machines.models import Clinic
from tests.routes.site import opens, submits

opens("dashboard:today", shows="P-17")
opens("dashboard:search", query={"find": "p-1"}, shows="P-17")


@submits("dashboard:first_start")
def first_start(site):
    Folder.objects.update(watched=False)
    last_step = site.submit(site.open("dashboard:first_start"), name="North", time_zone="UTC")
    site.submit(last_step, path=str(site.folder))
    assert Clinic.objects.get().name == "North"
    assert Folder.objects.get(watched=True).path == str(site.folder)
    assert Run.objects.first().trigger == Run.Trigger.MANUAL
