from datetime import datetime

import pytest

from apps.scans import demo, services
from apps.scans.models import Description
from ml_engine.formats.scans import read_scans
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
