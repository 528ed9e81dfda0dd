from pathlib import Path

from playwright.sync_api import expect

from apps.audit import chain
from apps.intake import folders
from ml_engine.simulation.log_files import save
from tests.simulated import a_plan, fraction_of, log_of, plan_file
from tests.support import PASSWORD


def sign(page, decision, reason=""):
    page.get_by_label(decision, exact=True).check()
    page.get_by_label("Reason", exact=True).fill(reason)
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Sign", exact=True).click()


def test_from_login_through_a_flagged_plan_to_its_audit_entry(page, log_in, look, physicist, send):
    faulty, fine = a_plan(1), a_plan(2)
    send(plan_file(fine), plan_file(faulty), log_of(faulty, 0), log_of(faulty, 1, bank_offset_mm=(1, 0)))
    log_in(physicist)
    look("today")
    first = page.locator("#worklist tbody tr").first
    expect(first).to_contain_text("Delivery fault")
    expect(page.locator("#causes")).to_contain_text("Leaf bank B, 1 mm too open")
    first.get_by_role("link", name=faulty.label).click()
    look("plan")
    expect(page.get_by_role("figure")).not_to_have_count(0)
    page.get_by_role("link", name="Field 2, 2026").click()
    look("field")
    expect(page.get_by_role("figure", name="Gamma")).to_be_visible()
    expect(page.locator("[data-title*='loud']")).to_have_count(0)  # plotly's button that uploads a chart
    page.go_back()
    sign(page, "Replan", "The bank needs service first")
    expect(page.locator("#standing")).to_contain_text("Sent for replanning")
    page.get_by_role("link", name="audit entry").click()
    look("audit-entry")
    expect(page.locator("main")).to_contain_text("The bank needs service first")
    assert chain.verify().problem == ""


def test_a_morning_from_today_to_a_report_signed_by_two(page, log_in, look, physicist, make_user, send):
    plan = a_plan(5, technique="vmat", complexity=1.0, beams=1)
    send(plan_file(plan))
    log_in(physicist)
    expect(page.locator("#worklist tbody tr")).to_contain_text("Predicted to fail")
    page.get_by_role("link", name=plan.label).click()
    page.get_by_role("button", name="Order a measurement").click()
    expect(page.get_by_label("Accept with a reason")).to_have_count(0)

    page.get_by_role("link", name="Enter a result").click()
    page.get_by_label("Device").fill("Diode array")
    page.get_by_label("Global or local").select_option("global")
    for label, value in (
        ("Dose criterion", "3"),
        ("Distance criterion", "2"),
        ("cut-off", "10"),
        ("Whole plan", "92.4"),
    ):
        page.get_by_label(label).fill(value)
    page.locator("main form button").click()
    expect(page.locator("#standing")).to_contain_text("Failed measurement")
    sign(page, "Accept with a reason", "The failing points are outside the target")
    expect(page.locator("#standing")).to_contain_text("A second physicist must sign")

    log_in(make_user("second", "physicist"))
    expect(page.locator("#worklist tbody tr")).to_contain_text("A second physicist must sign")
    page.get_by_role("link", name=plan.label).click()
    sign(page, "Countersign the acceptance")
    look("plan-signed")
    expect(page.locator("#standing")).to_contain_text("Accepted")
    expect(page.get_by_role("link", name="audit entry")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("link", name="PDF report").click()
    assert Path(download.value.path()).read_bytes().startswith(b"%PDF")


def test_the_first_start_leads_to_a_first_run(page, log_in, look, make_user, run_jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "SETTLE_S", 0)
    save(tmp_path, fraction_of(a_plan()))
    log_in(make_user("admin", "administrator"))
    page.get_by_label("Time zone").select_option("Europe/Lisbon")
    look("set-up-1")
    page.get_by_role("button", name="Next").click()
    page.get_by_label("Name", exact=True).fill("TrueBeam 1")
    expect(page.get_by_label("Friday")).to_be_checked()  # with no working day, it could never be silent
    look("set-up-2")
    page.get_by_role("button", name="Next").click()
    page.get_by_label("Log folder").fill(str(tmp_path))
    page.get_by_role("button", name="Save and run now").click()
    expect(page.locator("main")).to_contain_text("Running")
    run_jobs()
    expect(page.locator("main")).to_contain_text("Finished", timeout=30_000)
    look("run")
    page.get_by_role("link", name="Today").click()
    expect(page.locator("#completeness")).to_contain_text("2 scored")
    expect(page.locator("#worklist tbody tr")).to_contain_text("TrueBeam 1")
