from dataclasses import replace
from datetime import datetime

import pytest

from apps.scans import demo, selectors, services
from apps.scans.models import Description
from ml_engine.formats.scans import parse_scans, read_scans, write_scans
from ml_engine.profiles.metrics import profile_metrics
from ml_engine.simulation.scans import SimulatedLinac
from tests.support import PASSWORD

AT = datetime(2024, 3, 5, 9)  # noqa: DTZ001


def test_from_upload_to_export(page, log_in, look, physicist, machine, run_jobs, tmp_path):
    diamond = services.import_scan_file(
        demo.scan_file(SimulatedLinac(), AT, 1, diamond=True), "diamond.mcc"
    ).scan_set
    (path := tmp_path / "tank.mcc").write_bytes(
        demo.scan_file(SimulatedLinac(), AT, 0).replace(b"IBA CC13", b"Thimble")
    )
    log_in(physicist)
    page.goto("/scans/")
    page.get_by_role("link", name="Upload scans").click()
    page.get_by_label("Files").set_input_files(path)
    page.get_by_label("Name of the set").fill("Commissioning")
    page.get_by_label("Machine").select_option(label=machine.name)
    look("scans-upload")
    page.get_by_role("button", name="Upload").click()

    page.get_by_text("tank.mcc does not give its detector model").get_by_role("link").click()
    page.get_by_label("Detector", exact=True).select_option("IBA CC13")
    page.get_by_role("button", name="Save").click()
    page.get_by_text("Scans are waiting to be corrected").wait_for()
    run_jobs()
    page.get_by_text(
        "Corrected profiles are calculated by deconvolution"
    ).wait_for()  # the page follows the job

    page.get_by_role("link", name="Compare and settings").click()
    page.get_by_label("Reference detector's scans").select_option(str(diamond.pk))
    page.get_by_label("Compare with").select_option(str(diamond.pk))
    page.get_by_role("button", name="Save").click()
    look("scans-set")
    page.get_by_role("link", name="100×100 mm, crossline, 100 mm deep").first.click()
    look("scans-scan")
    assert page.locator(".qa-chart").first.locator(".legendtext").all_text_contents() == [
        "Measured",
        "Corrected",
        "Reference",
        "Compared with",
    ]
    page.get_by_role("link", name="Commissioning").click()
    page.get_by_text("Accept all 7 scans").click()
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Sign and accept").click()
    page.get_by_text("signed by").wait_for()

    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    exported = read_scans(download.value.path())
    assert len(exported) == 6 and all(scan.corrected.endswith("set accepted") for scan in exported)
    wanted_mm = diamond.files.get().scans.get(number=4).metrics.penumbra_left_mm
    assert profile_metrics(exported[3]).penumbra_left_mm == pytest.approx(wanted_mm, abs=0.4)


def test_a_file_is_read_again_moved_and_withdrawn(page, log_in, look, physicist, machine, run_jobs):
    data = demo.scan_file(SimulatedLinac(), AT, 0).replace(b"IBA CC13", b"IC 15")
    said = Description(detector="IBA CC13", overrule_detector=True)
    wrong = services.import_scan_file(data, "tank.mcc", machine=machine, answers=said).scan_set
    run_jobs()
    # As the first release left it, when the detector chosen at upload replaced the file's.
    wrong.files.update(answers={"detector": "IBA CC13"}, differences=None)
    log_in(physicist)
    page.goto(wrong.get_absolute_url())
    page.get_by_role("button", name="Export").click()
    page.get_by_text("Not exported: A file is now read differently").wait_for()
    look("scans-read-differently")
    page.get_by_role("button", name="Take the new reading").dblclick()
    page.get_by_text("names a detector, IC 15, that is not in the catalogue").wait_for()
    page.get_by_role("link", name="say that the file is wrong").click()
    look("scans-describe")
    page.go_back()

    page.get_by_role("link", name="move", exact=True).click()
    page.get_by_label("Reason").fill("These belong to the annual scans")
    page.get_by_role("button", name="Move").click()
    page.get_by_text("Either choose a set or name a new one").wait_for()
    look("scans-move")
    page.get_by_label("Name of the new set").fill("Annual")
    page.get_by_role("button", name="Move").dblclick()
    page.get_by_role("link", name="withdraw", exact=True).click()
    page.get_by_label("Reason").fill("The tank was not level")
    page.get_by_role("button", name="Withdraw").click()
    page.get_by_text("The tank was not level").wait_for()
    run_jobs()
    page.reload()
    look("scans-withdrawn")
    page.goto(wrong.get_absolute_url())
    page.get_by_text("tank.mcc was moved to Annual").wait_for()
    look("scans-moved")
    assert wrong.moves.count() == 1


def test_scans_are_filtered_prepared_and_given_output_factors(page, log_in, look, physicist, run_jobs):
    *profiles, whole = parse_scans(demo.scan_file(SimulatedLinac(), AT, 0))
    halves = [
        replace(whole, position_mm=whole.position_mm[kept], signal=whole.signal[kept])
        for kept in (slice(60), slice(50, None))
    ]
    data = write_scans([*profiles[1:], *halves, replace(whole, energy=10)], "mcc")
    scan_set = services.import_scan_file(data, "tank.mcc").scan_set
    run_jobs()
    log_in(physicist)
    page.goto(scan_set.get_absolute_url())
    page.get_by_role("link", name="Join the parts").click()
    page.get_by_role("button", name="Prepare").dblclick()
    page.get_by_text("Join: done to 1 scan").wait_for()

    page.get_by_role("search").get_by_label("Beam").select_option("6 MV")
    page.get_by_label("Kind").select_option("Profiles")
    page.get_by_label("Field size").select_option("100×100 mm")
    page.get_by_role("button", name="Filter").click()
    page.get_by_text("Showing 2 of 7 scans").wait_for()
    look("scans-filtered")
    assert page.locator(".legendtext").all_text_contents() == ["15 mm deep", "100 mm deep"]
    page.get_by_role("link", name="Prepare these scans").click()
    page.get_by_label("Shift:").check()
    page.get_by_label("Shift by").fill("15")
    page.get_by_role("button", name="Prepare").click()
    page.get_by_text("a shift may be 10 mm at most").wait_for()
    page.get_by_label("Shift by").fill("1.5")
    page.get_by_role("button", name="Prepare").click()
    page.get_by_role("cell", name="0.0 → 1.5").first.wait_for()

    page.get_by_role("link", name="Add output factors").click()
    page.get_by_label("Total output factors").check()
    page.get_by_label("Depth (mm)").fill("100")
    page.get_by_label("SSD (mm)").fill("900")
    page.get_by_label("Or type or paste them").fill("3 0.83\n10 1\n20 1,1O")
    page.get_by_role("button", name="Save").click()
    page.get_by_text("line 3 has '1,1O' where a number should be").wait_for()
    page.get_by_label("Or type or paste them").fill("3 0.83\n10 1\n20 1,10")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("cell", name="1.100").wait_for()
    look("scans-prepared")
    page.get_by_role("link", name="undo").first.click()
    page.get_by_role("button", name="Undo").dblclick()
    page.get_by_text("Undone on 2").wait_for()
    assert [row.done[:6] for row in selectors.prepared_scans(scan_set) if row.done] == ["joined"]
