import re

from playwright.sync_api import expect

from ml_engine.simulation.case_files import CaseExport, zipped
from ml_engine.simulation.phantoms import small_phantom


def test_from_upload_to_two_compared_geometries(page, menu, log_in, look, physicist, run_jobs, tmp_path):
    (tmp_path / "case.zip").write_bytes(zipped(CaseExport(small_phantom()).files(())))
    log_in(physicist)
    menu("Plans", "Dose prediction")
    page.get_by_role("link", name="Upload a case").click()
    page.get_by_label("Files", exact=True).set_input_files(tmp_path / "case.zip")
    page.get_by_role("button", name="Upload").click()
    page.get_by_text("Reading the case's files").wait_for()
    run_jobs()

    page.get_by_role("link", name="Confirm roles and goals").click()
    expect(page.get_by_label("Cord role")).to_have_value("oar")
    page.get_by_label("PTV dose").fill("60")
    page.get_by_label("Cord dose").press_sequentially("19,5")
    expect(page.get_by_label("Cord dose")).to_have_value("19.5")
    weight = page.get_by_label("Cord weight")
    weight.press_sequentially("1,000")
    assert "decimals or thousands" in weight.evaluate("box => box.validationMessage")
    weight.clear()
    page.get_by_label("DVH goals").fill("Cord: Dmean < 30 Gy")
    page.get_by_label("Site template").select_option("Lung")
    expect(page.get_by_label("DVH goals")).to_have_value(
        re.compile(r"^PTV: D95%.*Cord: Dmean < 30 Gy$", re.S)
    )
    page.locator("#dose-viewer[aria-busy=false]").wait_for()
    look("dose-goals")
    page.get_by_role("button", name="Confirm").click()

    typed, dial = page.get_by_label("Fields"), page.locator("#dose-dial svg")
    page.get_by_label("Preset").select_option("5 equispaced")
    expect(dial.locator(".field")).to_have_count(5)
    expect(dial.locator("image, .target")).to_have_count(2)
    page.get_by_role("button", name="Predict").click()
    page.locator("#dose-ranking").get_by_text("Queued").wait_for()
    typed.fill("0 12o")
    expect(page.locator("#gantry-read")).to_contain_text("is not a field")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#gantry-read")).to_be_empty()
    box = dial.bounding_box()
    right, top, left = (
        {"x": box["width"] * (0.5 + 0.344 * x), "y": box["height"] * (0.5 + 0.36 * y)}
        for x, y in ((1, 0), (0, -1), (-1, 0))
    )
    for place in (right, top, left, left):  # the second click on a beam removes it
        dial.click(position=place)
    expect(typed).to_have_value("0 90")
    dial.drag_to(dial, source_position=right, target_position=left)
    expect(typed).to_have_value("0 270")
    page.get_by_role("combobox", name="Draw").select_option("arc")
    page.get_by_label("Couch (°)").fill("10")
    page.get_by_label("Isocentre").fill("0 0 8")
    page.get_by_label("Isocentre").press("Enter")
    expect(dial.locator(".elsewhere")).to_have_count(2)
    dial.drag_to(dial, source_position=top, target_position=left)
    expect(typed).to_have_value("270:0@10 at (0 0 8) 0 270")
    expect(page.locator("#gantry-read")).to_contain_text(
        "arc 270° to 0° clockwise (couch 10°) about (0, 0, 8)"
    )
    dial.click(position=left)
    expect(typed).to_have_value("0 270")
    page.get_by_role("button", name="Predict").click()
    page.locator("#dose-ranking").get_by_text("0°, 270°").wait_for()
    run_jobs()

    page.get_by_role("link", name="Compare the best two").wait_for()
    expect(page.locator("#dose-ranking tbody tr").nth(1)).to_contain_text("5 equispaced")
    expect(page.locator("#dose-goal-results tr", has_text="PTV").first).to_contain_text("Met")
    look("dose-case")
    page.get_by_role("link", name="Compare the best two").click()
    page.locator("#dose-viewer[aria-busy=false]").wait_for()
    look("dose-compared")
    expect(page.locator("#dose-viewer canvas")).to_have_count(9)
    expect(page.locator(".qa-chart .scatterlayer .trace")).to_have_count(6)

    def doses_gy():
        page.evaluate("new Promise(requestAnimationFrame)")
        return [
            float(x) for x in re.findall(r"(-?[\d.]+) Gy", page.locator("#dose-viewer output").inner_text())
        ]

    first, second, difference = doses_gy()
    assert 50 < first < 70
    assert abs(first - second - difference) < 0.02
    # The two beams enter from the front and the patient's right, which is the picture's left.
    axial = page.locator("#dose-viewer canvas").nth(3)
    box, beside_gy = axial.bounding_box(), []
    for share in (0.33, 0.5):
        axial.click(position={"x": share * box["width"], "y": (0.45 if share < 0.5 else 0.8) * box["height"]})
        dose_gy = doses_gy()[1]  # first, since it waits for the frame that the click asked for
        beside_gy.append((page.locator("#dose-viewer output").inner_text(), dose_gy))
    assert beside_gy[0][0].startswith("x -")
    assert beside_gy[0][1] > beside_gy[1][1]

    with page.expect_download() as download:
        page.get_by_role("link", name="Export RT Dose").click()
    assert download.value.suggested_filename.endswith("not-for-treatment.dcm")

    menu("Plans", "Dose prediction")
    page.locator("tbody a").first.click()
    page.get_by_role("link", name="Correct or withdraw 0°, 270°").click()
    page.get_by_label("The right fields").fill("0, 90")
    page.get_by_label("Reason").fill("The target is on the left.")
    look("dose-withdraw")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#dose-withdrawn")).to_contain_text("0°, 270°, corrected to 0°, 90°")
    expect(page.locator("#dose-ranking")).not_to_contain_text("270°")
    look("dose-corrected")
    menu("Plans", "Dose prediction")
    page.get_by_role("link", name="Dose models").click()
    look("dose-models")
    page.locator("tbody a").first.click()
    look("dose-validation")
