"""A physicist says that a plan's first delivery was to a phantom."""

from playwright.sync_api import expect

from tests.apps.policy.department import Department, days_ago, logs, simulated


def test_a_logged_delivery_is_set_aside_from_the_plans_page(page, log_in, look, physicist, machine, run_jobs):
    department = Department(physicist, machine, run_jobs)
    plan = department.store(simulated())
    department.send(logs(simulated(), ago=3), logs(simulated(), ago=1))
    log_in(physicist)
    page.goto(plan.get_absolute_url())
    page.get_by_role("link", name="Set the date").click()
    page.locator("input[name=day]").fill(str(days_ago(1)))
    page.get_by_label("Reason").fill("The first was on the phantom")
    page.get_by_label("Reason").locator("xpath=ancestor::form").locator("button.btn-primary").dblclick()
    expect(page.locator("#check-logs").get_by_text("not of the patient")).to_have_count(1)
    look("plan-with-a-phantom-delivery")
    assert plan.first_treatments.count() == 1
