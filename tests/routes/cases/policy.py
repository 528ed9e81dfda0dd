from apps.jobs import runner
from apps.plans.models import TreatmentRecord
from apps.plans.treatment_records import receive_record
from apps.policy.models import Draft, Policy
from apps.review.models import Review
from ml_engine.simulation.record_file import record_bytes, session_of
from tests.routes.cases.api import post
from tests.routes.site import PAGES, opens, submits
from tests.simulated import MONDAY, a_plan
from tests.support import PASSWORD

opens("policy:current", shows="The offered policy")
opens("api:list_policies", shows="[]")
opens("api:list_shared_causes", shows="[")


@submits("policy:offer")
def offer(site):
    site.submit(site.open("policy:current"), "See what it would do")
    assert Draft.objects.get().rules.classes[0].name == "Stereotactic"


@submits("policy:edit")
def edit(site):
    site.submit(site.open("policy:edit"), test_patterns="MORNING*")
    assert Draft.objects.get().rules.test_patterns == ("MORNING*",)


@submits("policy:draft")
def sign(site):
    offer(site)
    runner.run((draft := Draft.objects.get()).job_id)
    site.submit(site.open("policy:draft", draft.pk), reason="Agreed", password=PASSWORD)
    assert Policy.objects.get().reason == "Agreed"


def version(site):
    sign(site)
    assert "In force" in site.open("policy:version", 1).text


def in_force(site):
    sign(site)
    assert site.open("api:get_policy").json()["classes"][0]["needs"]["criteria"] == "2%/2mm"


@submits("policy:start")
def first_treatment(site):
    site.submit(site.open("policy:start", site.rows.plan), day="2026-01-05", reason="From the chart")
    assert str(Review.objects.get(plan=site.rows.plan).first_treatment_on) == "2026-01-05"


def records(site):
    receive_record(record_bytes(session_of(a_plan(77, 1, "static"), 3, MONDAY)))
    assert "Not sent" in site.open("policy:records", query={"has_plan": "false"}).text
    assert "Fraction 3, on 2026-03-02" in site.open("policy:record", TreatmentRecord.objects.get().pk).text


PAGES += [
    ("policy:version", version),
    ("api:get_policy", in_force),
    ("policy:records", records),
    ("policy:record", records),
]


@submits("api:set_first_treatment")
def book(site):
    request = {"data": {"day": "2026-01-05", "reason": "From the chart"}, "content_type": "application/json"}
    post(site, "api:set_first_treatment", site.rows.plan, **request)
    assert site.open("api:get_plan", site.rows.plan).json()["first_treatment_on"] == "2026-01-05"
