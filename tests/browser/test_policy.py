from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from apps.policy.selectors import in_force
from tests.apps.policy.department import Department, days_ago, logs, record_file, row, session, simulated
from tests.browser.test_every_page import SERIOUS_FAULTS
from tests.support import PASSWORD


def test_a_physicist_adapts_the_offered_policy_signs_it_and_corrects_a_date(
    page, log_in, look, physicist, machine, run_jobs
):
    def check(name):
        look(f"policy-{name}")
        page.evaluate(AXE_SCRIPT)
        assert page.evaluate(SERIOUS_FAULTS) == []

    department, modulated = Department(physicist, machine, run_jobs), simulated(1, "step_and_shoot")
    plan, *_ = map(
        department.store, [modulated, simulated(2), simulated(3), simulated(4, patient_id="MORNING1")]
    )
    department.send(logs(modulated, ago=4), record_file(session(modulated, 2, ago=2)))
    log_in(physicist)
    page.goto("/policy/")
    check("offered")
    page.get_by_role("link", name="Change it first").click()
    page.get_by_label("Patient IDs of machine tests").fill("*")
    page.get_by_text("Add a class").click()
    new = page.locator("#class-5")
    new.get_by_label("Name", exact=True).fill("Trial")
    new.get_by_label("Patient ID, if not any").fill("TRIAL*")
    new.get_by_label("Measurement", exact=True).select_option("always")
    page.get_by_role("button", name="See what it would do").click()
    expect(page.get_by_role("alert")).to_contain_text("fits too many patients")
    check("edit")
    page.get_by_label("Patient IDs of machine tests").fill("morning*")
    page.get_by_role("button", name="See what it would do").click()
    page.locator("#effect progress").wait_for()
    department.work()
    expect(page.locator("#effect")).to_contain_text("Today would go from 4 rows to 3.", timeout=60_000)
    expect(page.locator("#effect")).to_contain_text("none is a real patient: MORNING1.")
    check("draft")
    page.get_by_label("Reason").fill("Agreed at the physics meeting")
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Sign and put in force").dblclick()
    page.get_by_text("Signed by").wait_for()
    assert (in_force().number, in_force().rules.classes[0].name) == (1, "Trial")
    department.work()
    page.goto("/")
    check("today")

    page.goto(f"/policy/first-treatment/{plan.pk}/")
    page.get_by_label("First treatment").fill(str(days_ago(2)))
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("takes a reason")
    check("date")
    page.get_by_label("Reason").fill("The first delivery was a dry run")
    page.get_by_role("button", name="Save").click()
    page.wait_for_url(f"**{plan.get_absolute_url()}")
    assert row(plan).first_treatment_on == days_ago(2)
    check("plan")
    page.goto("/policy/records/")
    page.locator("tbody a").first.click()
    check("record")
