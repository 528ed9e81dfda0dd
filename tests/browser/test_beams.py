from apps.beams.selectors import beam_in_force
from apps.scans.services import import_scan_file
from ml_engine.formats.scans import write_scans
from tests.engine.commissioning.tank import calculated_scans, skip_the_fit
from tests.support import PASSWORD


def test_from_scans_to_a_signed_beam(page, log_in, look, physicist, machine, run_jobs, monkeypatch):
    skip_the_fit(monkeypatch)
    import_scan_file(write_scans(calculated_scans(), "mcc"), "tank.mcc", machine=machine)
    run_jobs()
    log_in(physicist)
    page.goto("/beams/")
    page.locator("#linacs").get_by_role("link", name="Fit a beam").click()
    page.get_by_label("tank.mcc").check()
    page.get_by_label("Energy").fill("10 MV")
    page.get_by_label("Dose (cGy/MU)").fill("1")
    page.get_by_label("SSD (mm)").fill("1000")
    page.get_by_role("button", name="Fit", exact=True).click()
    page.get_by_text("their files say 6 MV").wait_for()
    page.get_by_label("Energy").fill("6 MV")
    page.get_by_role("button", name="Fit", exact=True).dblclick()
    page.get_by_role("heading", name="Beam fit").wait_for()
    run_jobs()
    page.get_by_role("link", name="Read the validation").click()
    page.get_by_role("heading", name="Profiles of 40×40 mm Held out").wait_for()
    look("beams-validation")
    page.get_by_label("Reason").fill("It agrees with the scans")
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Sign and commission").click()
    page.get_by_text("It verifies plans of Linac 1, 6X").wait_for()
    assert beam_in_force(machine.pk, "6X", machine.mlc).verifies
