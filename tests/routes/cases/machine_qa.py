from apps.machine_qa import selectors
from apps.machine_qa.models import Image, Result, Schedule
from tests.routes.cases.api import post
from tests.routes.rows import portal_files
from tests.routes.site import opens, submits, uploads
from tests.support import PASSWORD

opens("machine_qa:overview", shows="Picket fence")
opens("machine_qa:results", shows="Daily output 6X")
opens("machine_qa:results", shows="99.1", query={"export": "csv"})
opens("machine_qa:result", "fence", shows="Largest leaf error")
opens("machine_qa:result", "performance_check", shows="Beam output change")
opens("machine_qa:picture", "fence", shows="WEBP")
opens("machine_qa:original", "performance_check", shows="BeamOutputChange")
opens("machine_qa:images", shows="Tested linac")
opens("machine_qa:preview", "fence_image", shows="WEBP")
opens("machine_qa:image_original", "fence_image", shows="RTIMAGE")
opens("trends:machine_test", "tested_machine", shows="Upper process limit")
opens(
    "trends:machine_test",
    "tested_machine",
    shows="Picket width (mm)",
    query={"test": "picket_fence:", "figure": "Picket width"},
)
opens("api:list_machine_tests", shows="picket_fence")
opens("api:get_machine_test", "reading", shows="100.4")
opens("api:list_scheduled_tests", shows="due_on")


def now_of(pk):
    return selectors.versions(Result.objects.get(pk=pk)).last()


@submits("machine_qa:schedule")
def schedule(site):
    page = site.open("machine_qa:schedule", site.rows.machine)
    site.submit(page, reason="Our programme", password=PASSWORD, **{"form-0-baseline": "1.002"})
    assert Schedule.objects.get(machine=site.rows.machine).items[0].words == "daily, baseline 1.002"


@submits("machine_qa:sign_passes")
def sign_passes(site):
    site.submit(site.open("machine_qa:sign_passes", site.rows.tested_machine), password=PASSWORD)
    assert not selectors.unsigned().exists()


@submits("machine_qa:result")
def sign(site):
    site.submit(site.open("machine_qa:result", site.rows.reading), password=PASSWORD)
    assert now_of(site.rows.reading).is_signed


@submits("machine_qa:unsign")
def unsign(site):
    site.submit(site.open("machine_qa:unsign", site.rows.signed_reading), reason="Not mine to sign")
    assert not now_of(site.rows.signed_reading).is_signed


@submits("machine_qa:withdraw")
def withdraw(site):
    site.submit(site.open("machine_qa:withdraw", site.rows.fence), reason="The imager was not out")
    assert now_of(site.rows.fence).state == "withdrawn"


@submits("machine_qa:move")
def move(site):
    page = site.open("machine_qa:move", site.rows.performance_check)
    site.submit(page, machine=site.rows.machine, reason="Wrong folder")
    assert now_of(site.rows.performance_check).machine_id == site.rows.machine


@submits("machine_qa:add")
def add(site):
    query = {"machine": site.rows.tested_machine, "kind": "daily_output", "energy": "6X"}
    site.submit(site.open("machine_qa:add", query=query), value="96.5")
    assert Result.objects.get(reading=96.5).is_failed


@submits("machine_qa:correct")
def correct(site):
    site.submit(site.open("machine_qa:correct", site.rows.reading), value="100.1", reason="A typo")
    assert now_of(site.rows.reading).reading == 100.1


@submits("machine_qa:import")
def import_sheet(site):
    sheet = uploads({"output.csv": b"Date,Linac,6X\n2026-03-02,Tested linac,98.2"})
    site.submit(site.open("machine_qa:import"), file=sheet, kind="daily_output")
    assert Result.objects.get(reading=98.2).verdict == "passed"


@submits("machine_qa:undo_sheet")
def undo_sheet(site):
    site.submit(site.open("machine_qa:undo_sheet", site.rows.reading_sheet), reason="The wrong sheet")
    assert now_of(site.rows.signed_reading).state == "withdrawn"


@submits("machine_qa:image")
def name_image(site):
    site.submit(site.open("machine_qa:image", site.rows.fence_image), gantry_deg="90", reason="As delivered")
    assert Image.objects.get().angles.gantry_deg == 90 and not now_of(site.rows.fence).counts


@submits("machine_qa:add_image")
def add_image(site):
    site.submit(site.open("machine_qa:add_image"), file=uploads({"image.dcm": portal_files(0)[0]}))
    assert Image.objects.first().content == "unclear"


@submits("machine_qa:dismiss")
def dismiss(site):
    site.submit(site.open("machine_qa:dismiss", site.rows.fence_image), reason="Another clinic's")
    assert Image.objects.get().state == "dismissed" and not now_of(site.rows.fence).counts


def send(site, route, *arguments, **more):
    reading = {"machine_id": site.rows.tested_machine, "test": "daily_output", "energy": "6 MV"}
    data = reading | {"reading": 101.5, "taken_at": "2026-03-02T07:10"} | more
    return post(site, route, *arguments, data=data, content_type="application/json")


@submits("api:add_machine_test")
def add_by_api(site):
    first, again = (send(site, "api:add_machine_test") for _ in range(2))
    assert first == again and (first["verdict"], first["figures"][0]["value"]) == ("passed", 1.5)


@submits("api:correct_machine_test")
def correct_by_api(site):
    assert (
        send(site, "api:correct_machine_test", site.rows.reading, reason="A typo")["first_id"]
        == site.rows.reading
    )


@submits("api:withdraw_machine_test")
def withdraw_by_api(site):
    request = {"data": {"reason": "Sent twice"}, "content_type": "application/json"}
    assert post(site, "api:withdraw_machine_test", site.rows.reading, **request)["state"] == "withdrawn"
