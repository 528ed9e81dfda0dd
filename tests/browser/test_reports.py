from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from apps.trends import services
from tests.apps.measurements.conftest import arrive  # noqa: F401
from tests.apps.trends.rows import Records, noon
from tests.browser.test_every_page import SERIOUS_FAULTS
from tests.browser.test_measurements import file


def test_from_a_chamber_dose_to_the_audit_pack(page, log_in, look, physicist, machine, arrive, run_jobs):  # noqa: F811
    def check(name):
        look(name)
        page.evaluate(AXE_SCRIPT)
        assert page.evaluate(SERIOUS_FAULTS) == []

    def downloaded(name):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        return download.value.path().read_bytes()

    plan, records = arrive(), Records(machine)
    log_in(physicist)
    page.goto(f"/measurements/plan/{plan.pk}/chamber/")
    page.get_by_label("Measured dose").fill("210")
    page.get_by_label("Expected dose").fill("2")
    page.get_by_label("Chamber", exact=True).fill("CC13")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("in Gy")
    check("chamber-form")
    page.get_by_label("Measured dose").fill("2.10")
    page.get_by_role("button", name="Save").dblclick()
    page.get_by_role("link", name="Attach files").click()
    page.get_by_label("Files to attach").set_input_files(file("set-up.html", b"<script>1</script>"))
    page.get_by_role("button", name="Attach", exact=True).click()
    page.get_by_role("link", name="Correct", exact=True).click()
    page.get_by_label("Reason").fill("Digits swapped")
    page.get_by_label("Measured dose").fill("2.01")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", name="2.010 Gy measured")).to_be_visible()
    assert downloaded("set-up.html") == b"<script>1</script>"
    check("chamber-dose")

    for number in range(8):
        records.check(noon(number), 0.3 * number - 1, 99 - number % 3, is_commissioned=number > 2)
        records.delivered(noon(number), 0.05 * (number % 4))
    services.rebuild_next_quarter()
    page.goto("/trends/dose/?since=2025-03-01&until=2025-03-15")
    check("trends-dose")

    page.goto("/reports/")
    page.get_by_role("link", name="Make an audit pack").click()
    page.get_by_label("To", exact=True).fill(f"{plan.received_at:%Y-%m-%d}")
    page.get_by_role("button", name="Make the pack").dblclick()
    page.get_by_role("link", name="Make a research table").click()
    check("research-form")
    page.get_by_label("What it is for").fill("A study of complexity")
    page.get_by_role("button", name="Make the table").click()
    expect(page.get_by_text("Queued")).to_have_count(2)
    run_jobs()
    expect(page.get_by_text("Overrides: 1.")).to_be_visible(timeout=30_000)
    check("reports")
    assert downloaded(".pdf").startswith(b"%PDF")
    assert b",0.5," in downloaded("research-table.csv")
