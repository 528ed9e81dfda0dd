from django.utils import timezone

from apps.measurements import selectors
from apps.measurements.models import Attachment, Comparison, Image, Measurement, PointDose
from apps.measurements.services import attaching, point_doses
from apps.plans.models import Beam, Plan
from tests.pages import form_in
from tests.routes.cases.api import post
from tests.routes.rows import portal_files, sheet_file
from tests.routes.site import PAGES, opens, submits, uploads

opens("measurements:list", shows="98.7")
opens("measurements:detail", "result", shows="98.7")
opens("measurements:unlinked", shows="96.4")
opens("measurements:imports", shows="first.csv")
opens("measurements:sheet", "sheet", shows="99.1")
opens("measurements:original", "sheet", shows="99.1")
opens("measurements:comparison", "comparison", shows="qa-chart")
opens("measurements:images", shows="P-17")
opens("measurements:image", "image", shows="P-17")


def rates():
    return set(selectors.current().values_list("pass_rate", flat=True))


@submits("measurements:add")
def add(site):
    site.submit(
        site.open("measurements:add", site.rows.plan), rate_plan=96.1, device="Array", normalisation="global"
    )
    assert Measurement.objects.get(pass_rate=96.1).plan_id == site.rows.plan


@submits("measurements:correct")
def correct(site):
    site.submit(site.open("measurements:correct", site.rows.result), pass_rate=97.8, reason="Digits swapped")
    assert rates() & {97.8, 98.7} == {97.8}


@submits("measurements:withdraw")
def withdraw(site):
    site.submit(site.open("measurements:withdraw", site.rows.result), reason="Wrong phantom")
    assert 98.7 not in rates()


@submits("measurements:link")
def link(site):
    page = site.open("measurements:link", site.rows.unlinked)
    site.submit(page, target=form_in(page).choices["target"][0])
    assert selectors.current().get(pass_rate=96.4).plan_id == site.rows.plan


@submits("measurements:link_ticked")
def link_ticked(site):
    page = site.open("measurements:unlinked")
    site.submit(page, link=form_in(page).choices["link"])
    assert selectors.current().get(pass_rate=96.4).plan_id == site.rows.plan


@submits("measurements:import")
@submits("measurements:store")
def import_a_sheet(site):
    preview = site.submit(site.open("measurements:import"), file=uploads({"qa.csv": sheet_file(97.3, "04")}))
    assert 97.3 not in rates()
    site.submit(preview)
    assert 97.3 in rates()


@submits("measurements:undo")
def undo(site):
    site.submit(site.open("measurements:undo", site.rows.sheet), reason="The wrong sheet")
    assert 99.1 not in rates()


@submits("measurements:compare")
def compare(site):
    for seed, plan in enumerate(([], [site.rows.plan]), 1):
        predicted, measured = (
            uploads({"image.dcm": data}) for data in portal_files(seed, ReferencedBeamNumber=1)
        )
        site.submit(site.open("measurements:compare", *plan), predicted=predicted, measured=measured)
        assert Comparison.objects.count() == 1 + seed


@submits("measurements:pair")
def pair(site):
    page = site.open("measurements:image", site.rows.image)
    site.submit(page, predicted=form_in(page).choices["predicted"][0])
    assert Comparison.objects.latest("pk").measured_id == Image.objects.get(pk=site.rows.image).original_id


@submits("measurements:move_comparison")
def move_comparison(site):
    beam = Beam.objects.filter(plan=site.rows.plan).latest("number")
    site.submit(
        site.open("measurements:move_comparison", site.rows.comparison), beam=beam.pk, reason="Mixed up"
    )
    assert selectors.current().filter(beam=beam).count() == 4


@submits("measurements:withdraw_comparison")
def withdraw_comparison(site):
    before = selectors.current().count()
    site.submit(site.open("measurements:withdraw_comparison", site.rows.comparison), reason="Imager fault")
    assert selectors.current().count() == before - 4


def a_point_dose(site):
    reading = point_doses.Reading(2.01, 2.0, timezone.now(), "CC13")
    return point_doses.add(site.user, Plan.objects.get(pk=site.rows.plan), reading)


def doses_gy():
    return list(selectors.point_doses().values_list("measured_gy", flat=True))


@submits("measurements:add_point_dose")
@submits("measurements:correct_point_dose")
@submits("measurements:withdraw_point_dose")
def enter_correct_and_withdraw_a_point_dose(site):
    form = site.open("measurements:add_point_dose", site.rows.plan)
    site.submit(form, measured_gy=2.1, expected_gy=2, device="CC13")
    form = site.open("measurements:correct_point_dose", PointDose.objects.first().pk)
    site.submit(form, measured_gy=2.01, reason="Digits swapped")
    assert doses_gy() == [2.01]
    site.submit(
        site.open("measurements:withdraw_point_dose", PointDose.objects.first().pk), reason="Wrong plan"
    )
    assert doses_gy() == []


@submits("measurements:attach")
@submits("measurements:attach_to_point_dose")
@submits("measurements:withdraw_attachment")
def attach_and_withdraw(site):
    for route, pk in (("attach", site.rows.result), ("attach_to_point_dose", a_point_dose(site).pk)):
        page = site.submit(site.open(f"measurements:{route}", pk), files=uploads({"array.pdf": b"%PDF"}))
        assert "array.pdf" in page.text
    form = site.open("measurements:withdraw_attachment", Attachment.objects.last().pk)
    assert "Another plan" in site.submit(form, reason="Another plan").text


def point_dose_pages(site):
    row = a_point_dose(site)
    assert "+0.5" in site.open("measurements:point_doses").text
    assert "2.010 Gy measured" in site.open("measurements:point_dose", row.pk).text
    (file,) = attaching.attach(site.user, row, uploads({"array.pdf": b"%PDF"}))
    assert site.open("measurements:attachment", file.pk).content == b"%PDF"


PAGES += [(f"measurements:{name}", point_dose_pages) for name in ("point_doses", "point_dose", "attachment")]


@submits("api:add_point_dose")
@submits("api:correct_point_dose")
@submits("api:withdraw_point_dose")
def point_doses_by_the_api(site):
    def send(route, *arguments, **data):
        return post(site, route, *arguments, data=data, content_type="application/json")

    reading = {"expected_gy": 2, "device": "CC13", "measured_at": "2026-03-02T18:30"}
    first = send("api:add_point_dose", **reading, measured_gy=2.1, plan_id=site.rows.plan)
    second = send("api:correct_point_dose", first["id"], **reading, measured_gy=2.01, reason="Digits swapped")
    assert (first["verdict"], second["verdict"], doses_gy()) == ("action", "passed", [2.01])
    send("api:withdraw_point_dose", second["id"], reason="Wrong plan")
    assert doses_gy() == []


def point_doses_in_the_api(site):
    row = a_point_dose(site)
    assert [one["id"] for one in site.open("api:list_point_doses").json()["items"]] == [row.pk]
    assert site.open("api:get_point_dose", row.pk).json()["difference_percent"] == 0.5


PAGES += [(f"api:{name}", point_doses_in_the_api) for name in ("list_point_doses", "get_point_dose")]
