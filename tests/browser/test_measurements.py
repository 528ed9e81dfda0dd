import numpy as np
from playwright.sync_api import expect

from apps.measurements import selectors
from apps.measurements.services import comparing
from ml_engine.simulation.plans import simulate_plan
from ml_engine.simulation.portal import portal_images
from ml_engine.simulation.portal_file import portal_image_bytes
from tests.apps.measurements import test_mending as mending
from tests.apps.measurements.conftest import arrive  # noqa: F401
from tests.apps.measurements.test_portal_corrections import beams_counted, images
from tests.engine.results.test_portal_images import NOON

SHEET = """Patienten-QA 2025
Nummer;Bestrahlungsplan;Tag;Quote
007;Prostate;01.06.2025;98,2
008;;02.06.2025;88,4
009;<b>Lung</b>;03.06.2025;96
007;Prostate;04.06.2025;fehlt
"""


def file(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def test_map_preview_store_link_correct_and_compare(page, log_in, look, physicist, arrive, run_jobs):  # noqa: F811
    plan, other = arrive(uid="1.2"), arrive("Breast", patient="008")
    log_in(physicist)
    page.goto("/measurements/")
    page.get_by_role("link", name="Import results").click()
    page.get_by_label("CSV or xlsx file").set_input_files(file("qa.csv", SHEET.encode()))
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("alert")).to_contain_text("map the columns")
    choices = {
        "Passing rate": "Quote",
        "Patient ID": "Nummer",
        "Plan name": "Bestrahlungsplan",
        "Order of dates": "day-first",
    }
    for label, option in choices.items():
        page.get_by_label(label).select_option(option)
    page.locator("[name=column_date]").select_option("Tag")
    for name, value in {
        "dose_percent": "3",
        "distance_mm": "2",
        "cutoff_percent": "10",
        "device": "Array",
    }.items():
        page.locator(f"[name={name}]").fill(value)
    page.locator("[name=normalisation]").select_option("global")
    expect(page.get_by_text("3%/2 mm, global, 10% cut-off")).to_have_count(3)
    expect(page.get_by_role("row", name="Row 6")).to_contain_text("not a percentage")
    expect(page.get_by_text("<b>Lung</b>")).to_be_visible()
    look("measurements-preview")
    page.get_by_role("button", name="Store 3 results").click()
    look("measurements-list")

    page.get_by_role("link", name="2 results without a plan").click()
    page.get_by_label("Tick all").check()
    look("measurements-unlinked")
    page.get_by_role("button", name="Link the ticked").click()
    expect(page.get_by_text("Results linked: 1")).to_be_visible()
    assert selectors.current_results([other.pk]).get().verdict == "action"

    page.goto("/measurements/")
    page.get_by_role("link", name="98.2").click()
    page.get_by_role("link", name="Correct", exact=True).click()
    page.get_by_label("Reason").fill("Digits swapped")
    page.get_by_label("Passing (%)").fill("92.8")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Under tolerance")).to_be_visible()
    look("measurements-detail")
    page.goto(f"/measurements/plan/{plan.pk}/add/")
    look("measurements-entry")

    delivery = simulate_plan(3, "sliding_window").beams[0].delivery
    predicted, measured = portal_images(delivery, delivery, np.random.default_rng(0))
    tags = {"PatientID": "007", "plan_uid": "1.2", "ReferencedBeamNumber": 1}
    page.goto("/measurements/portal/")
    page.get_by_label("Predicted image").set_input_files(file("p.dcm", portal_image_bytes(predicted, **tags)))
    page.get_by_label("Measured image").set_input_files(
        file("m.dcm", portal_image_bytes(measured, taken_at=NOON, **tags))
    )
    page.get_by_role("button", name="Compare").click()
    page.get_by_text("Queued").wait_for()
    run_jobs()
    page.get_by_role("link", name="Show").last.click()
    expect(page.get_by_text("2%/2 mm, global, 10% cut-off; above 1 fails")).to_be_visible()
    look("measurements-portal")
    assert selectors.current_results([plan.pk]).filter(beam__name="CW").count() == 4


def test_mend_a_sheet_undo_it_and_move_a_comparison(page, log_in, look, physicist, arrive, run_jobs):  # noqa: F811
    plan, errors = arrive(uid="1.2"), []
    log_in(physicist)
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))

    def upload(text):
        page.goto("/measurements/import/")
        page.get_by_label("CSV or xlsx file").set_input_files(file("qa.csv", text.encode()))
        page.get_by_role("button", name="Preview").click()

    upload(mending.SHEET + "Mean,,,,95.1\n")
    page.get_by_role("button", name="Store 3 results").dblclick()
    expect(page.get_by_text("New: 3, skipped: 1")).to_be_visible()

    upload(mending.SHEET)  # nothing to store, so there is no button
    page.get_by_label("Order of dates").select_option("day-first")
    page.locator("[name=device]").fill("Array")
    expect(page.get_by_role("button", name="Store 3 results")).to_be_enabled()
    assert errors == []

    upload(mending.MENDED.replace(mending.LUNG, ""))
    expect(page.get_by_role("row", name="Row 3")).to_contain_text("Passing rate 98.2, stored as 89.2")
    look("measurements-mended")
    page.get_by_label("replace the stored results").check()
    page.get_by_label("Reason for replacing").fill("Digits swapped")
    page.get_by_role("button", name="Store").click()
    expect(page.get_by_text("replaced: 1")).to_be_visible()
    assert mending.current() == [97, 98.2, 99.1]

    page.get_by_role("link", name="Imports").click()
    look("measurements-imports")
    page.get_by_role("link", name="qa.csv").last.click()
    page.get_by_role("link", name="Undo this import").click()
    page.get_by_label("Reason").fill("The test clinic's sheet")
    look("measurements-undo")
    page.get_by_role("button", name="Undo the import").dblclick()
    expect(page.get_by_text("import was undone by")).to_be_visible()
    assert mending.current() == []

    comparison = comparing.request_comparison(physicist, *images(), plan.beams.get(name="CW"))
    run_jobs()
    page.goto(comparison.get_absolute_url())
    page.get_by_role("link", name="Move to another beam").click()
    page.get_by_label("beam 2 CCW").check()
    page.get_by_label("Reason").fill("The arcs were mixed up")
    look("measurements-move")
    page.get_by_role("button", name="Move").click()
    expect(page.get_by_text("The arcs were mixed up")).to_be_visible()
    assert beams_counted() == ["CCW"] * 4
    page.get_by_role("link", name="Withdraw").click()
    page.get_by_label("Reason").fill("The imager was not calibrated")
    page.get_by_role("button", name="Withdraw").click()
    expect(page.get_by_text("comparison was withdrawn by")).to_be_visible()
    look("measurements-withdrawn")
    assert beams_counted() == []
