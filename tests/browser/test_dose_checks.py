"""From a plan's page to its dose check and to a faulty fraction's 3D dose."""

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from apps.plans.models import Plan
from tests.apps.dose_checks.ward import case, fraction
from tests.browser.test_every_page import SERIOUS_FAULTS


def test_a_physicist_reads_the_dose_check_and_a_fault(page, log_in, look, physicist, send, run_dose_jobs):
    def inspect(name):
        look(name)
        page.locator("#dose-viewer[aria-busy=false]").wait_for()
        page.evaluate(AXE_SCRIPT)
        assert page.evaluate(SERIOUS_FAULTS) == []

    log_in(physicist)
    page.goto("/dose-checks/goals/edit/")
    page.get_by_label("Goals").fill("PTV: D95 above 9")
    page.get_by_label("Reason").fill("Our protocol")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Line 1: A goal is written like")).to_be_visible()
    page.get_by_label("Goals").fill("PTV: Dmean > 9 Gy\nSpinal cord: Dmax < 0.1 Gy")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", name="Goals in force")).to_be_visible()

    send(
        case().files, fraction(0), fraction(1, beams=[0], bank_offset_mm=(2, 2)), fraction(1, beams=[1, 2, 3])
    )
    run_dose_jobs()
    page.goto(Plan.objects.get().get_absolute_url())
    look("dose-plan")
    page.get_by_role("link", name="Open the dose check").click()
    inspect("dose-check")
    expect(page.get_by_role("row", name="Spinal cord Dmax")).to_contain_text("Not met")
    expect(page.locator("#dose-viewer output")).to_contain_text("Recalculated less planned")

    page.get_by_role("link", name="Back to the plan").click()
    page.get_by_role("link", name="Open fraction 2").click()
    page.get_by_role("button", name="Calculate the 3D dose").click()
    page.get_by_text("Queued").wait_for()
    run_dose_jobs()
    page.get_by_role("link", name="Download RT Dose").wait_for()
    inspect("dose-fraction")
    expect(page.locator("#dose-viewer output")).to_contain_text("Delivered less planned")
