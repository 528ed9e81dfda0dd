from apps.imaging.models import Patient
from apps.review.models import Review, Status
from tests.pages import form_in
from tests.routes.site import PAGES, opens, submits
from tests.support import PASSWORD

opens("review:list", shows="P-17")
opens("review:plan", "plan", shows="98.7")
opens("review:field", "field", shows="P-17")
opens("review:maps", "field", shows="qa-chart")
opens("review:fractions", "plan", shows="2026-03-02")
opens("review:original", "plan", shows="DICM")
opens("review:report", "plan", shows="%PDF")
opens("review:beams", "plan", shows="qa-chart")
opens("review:patients", shows="P-17")


def patient(site):
    page = site.open("review:patient", Patient.objects.get(identifier="P-17").pk)
    assert all(shown in page.text for shown in ("98.7", "96.4", "Plan not known", "2026-03-02"))


def apertures(site):
    assert "Planned fluence of beam 2" in site.open("review:apertures", site.rows.plan, 2).text


def why(site):
    assert site.open("review:why", site.rows.plan).context["why"].plan_id == site.rows.plan


PAGES += [("review:patient", patient), ("review:apertures", apertures), ("review:why", why)]


@submits("review:note")
def comment(site):
    page = site.submit(site.open("review:plan", site.rows.plan), "Comment", text="Seen on Monday")
    assert page.text.count("Seen on Monday") == 1


@submits("review:note")
def assign(site):
    page = site.submit(site.open("review:plan", site.rows.plan), "Assign", assignee=site.rows.colleague)
    assert "to colleague" in page.text


@submits("review:decide")
def decide(site):
    page = site.open("review:plan", site.rows.plan)
    site.submit(page, "Sign", kind="replan", reason="Too complex", password=PASSWORD)
    assert Review.objects.get(plan=site.rows.plan).status == Status.REPLAN


@submits("review:together")
def sign_together(site):
    page = site.open("review:together")
    site.submit(page, plans=form_in(page).choices["plans"], password=PASSWORD)
    assert Review.objects.get(plan=site.rows.plan).status == Status.ACCEPTED
