from apps.measurements import selectors
from apps.measurements.models import Comparison, Image, Measurement
from apps.plans.models import Beam
from tests.pages import form_in
from tests.routes.rows import portal_files, sheet_file
from tests.routes.site import opens, submits, uploads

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
