from apps.intake.models import Arrival, Folder, Run
from tests.routes.site import opens, submits, uploads
from tests.simulated import a_plan, plan_file

opens("intake:folders", shows="/mnt/linac1")
opens("intake:runs", shows="Upload")
opens("intake:run", "run", shows="broken.dcm")
opens("intake:arrivals", shows="broken.dcm", query={"state": "rejected"})
opens("intake:arrival", "rejected", shows="broken.dcm")
opens("intake:original", "rejected", "rejected_sha256", shows="not DICOM")


@submits("intake:folder_add")
def add_folder(site):
    site.submit(site.open("intake:folder_add"), path=str(site.folder), machine=site.rows.machine)
    assert Folder.objects.get(path=str(site.folder)).watched


@submits("intake:folder")
def edit_folder(site):
    site.submit(site.open("intake:folder", site.rows.folder), path=str(site.folder), reason="It moved")
    assert Folder.objects.get().path == str(site.folder)


@submits("intake:folder_withdraw")
def withdraw_folder(site):
    site.submit(site.open("intake:folder_withdraw", site.rows.folder), reason="A mistake")
    assert Folder.objects.get().withdrawn_at


@submits("intake:folder_missing")
def forget_missing(site):
    Folder.objects.update(missing=["2025/"])
    site.submit(site.open("intake:folder_missing", site.rows.folder), reason="Archived")
    assert Folder.objects.get().missing == []


@submits("intake:upload")
def upload(site):
    site.submit(site.open("intake:upload"), uploads=uploads(files := plan_file(a_plan(9))))
    assert Run.objects.first().arrivals.get().name in files


@submits("intake:run_now")
def run_now(site):
    site.submit(site.open("intake:runs"), "Run now")
    assert Run.objects.first().trigger == Run.Trigger.MANUAL


@submits("intake:retry")
def retry(site):
    site.submit(site.open("intake:arrival", site.rows.rejected), "Retry")
    assert Arrival.objects.get(state=Arrival.State.RECEIVED).name == "broken.dcm"


@submits("intake:dismiss")
def dismiss(site):
    site.submit(site.open("intake:arrival", site.rows.rejected), "Dismiss", reason="Not a delivery")
    assert Arrival.objects.get(pk=site.rows.rejected).state == Arrival.State.DISMISSED
