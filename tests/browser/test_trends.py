import numpy as np

from apps.machines.selectors import clinic
from apps.machines.services import record_service
from apps.trends import services
from tests.apps.trends.rows import Records, day, noon
from tests.support import PASSWORD


def test_from_a_drift_warning_to_a_signed_month(page, log_in, look, physicist, machine):
    log_in(physicist)
    page.goto("/trends/")
    look("trends-empty")

    records, rng = Records(machine), np.random.default_rng(0)
    for number in (number for number in range(54) if number % 7 < 5):
        for minutes, technique in ((0, "vmat"), (90, "sliding_window")):
            figures = {
                "mcs": rng.uniform(0.2, 0.5),
                "mu_error_percent": rng.normal(0, 0.02),
                "holds": rng.poisson(1),
            }
            offsets_mm = {(1, 29): 0.01 * max(number - 30, 0)}
            field = records.field(noon(number, minutes), offsets_mm, technique=technique, **figures)
            records.predict(field, 100 - rng.gamma(3, 0.5))
        last = records.measure(noon(number), 100 - rng.gamma(3, 0.4) - 7 * (number == 53))
    record_service(physicist, machine, "output", day(35), "Output raised by 1%")
    services.rebuild_next_quarter()

    page.goto("/")
    page.get_by_text("Leaf A30").first.wait_for()
    page.goto("/trends/")
    page.locator(".qa-banner", has_text="Leaf A30").get_by_role("link").click()
    look("trends-leaves")
    page.get_by_role("main").get_by_role("link", name="Trends").click()
    look("trends-overview")
    page.get_by_role("link", name="Control chart: Measured passing rate").click()
    look("trends-control")
    point = page.locator(".scatterlayer .trace").first.locator(".point").last
    point.hover(force=True)
    page.locator(".hovertext").wait_for()
    point.click(force=True)
    page.wait_for_url(f"**{last.get_absolute_url()}")

    page.goto(f"/trends/{machine.pk}/month/?month=2025-04")
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Sign").click()
    page.get_by_text("signed by").wait_for()
    look("trends-month")
    with page.expect_download() as download:
        page.get_by_role("link", name="PDF").click()
    assert download.value.path().read_bytes().startswith(b"%PDF")

    page.goto(f"/machines/{machine.pk}/service/")
    page.get_by_label("Day").fill("0025-04-10")
    page.get_by_label("Description").fill("Motor of leaf 30 changed")
    page.get_by_role("button", name="Save").click()
    page.get_by_text("Check the year").wait_for()
    page.get_by_label("Day").fill("2025-04-10")
    page.get_by_role("button", name="Save").dblclick()
    page.get_by_role("link", name="Correct the MLC service").click()
    page.get_by_label("Day").fill("2025-04-17")
    page.get_by_label("Reason for the correction").fill("It was a week later")
    look("service-correction")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("link", name="Withdraw the Output adjustment").click()
    page.get_by_label("Reason for the withdrawal").fill("That was Linac 2")
    page.get_by_role("button", name="Withdraw").click()
    page.get_by_text("That was Linac 2").wait_for()
    look("machine")
    page.goto(f"/trends/{machine.pk}/month/?month=2025-04")
    page.get_by_role("heading", name="Service events (as signed)").wait_for()
    look("trends-month-changed")


def test_a_new_time_zone_shows_its_effect_first(page, log_in, look, make_user, machine):
    log_in(make_user("administrator", "administrator"))
    page.goto("/machines/clinic/")
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    page.get_by_role("button", name="Save").click()
    page.get_by_label("Reason for changing").fill("Left at UTC during set-up")
    look("clinic-time-zone")
    page.get_by_role("button", name="Save").click()
    page.get_by_text("Saved.").wait_for()
    assert clinic().time_zone == "Asia/Tokyo"
