"""From a sheet of simulated results to a cleared plan, and on to a suspended model."""

from datetime import timedelta

import numpy as np
from django.utils import timezone
from playwright.sync_api import expect

from apps.plans.selectors import planned
from ml_engine.simulation.portal import TYPICAL, measure
from tests.apps.predictions.clinic import arrive, commission, constant_model
from tests.support import PASSWORD

HEADER = "Patient ID,Plan,Field,Date,Pass rate,DD (%),DTA (mm),Threshold (%),Normalisation,Device"


def sheet(plans, portal):
    rng, lines = np.random.default_rng(0), [HEADER]
    for days_ago, plan in enumerate(reversed(plans)):
        beam, day = plan.beams.get(), timezone.localdate() - timedelta(days=days_ago)
        delivery = planned(beam).delivery
        rate = measure(delivery, delivery, rng, portal)["3%/2mm"]
        lines.append(
            f"{plan.patient_identifier},{plan.label},{beam.name},{day},{rate:.2f},3,2,10,global,EPID"
        )
    return {"name": "results.csv", "mimeType": "text/csv", "buffer": "\n".join(lines).encode()}


def test_import_train_commission_clear_and_suspend(page, menu, log_in, look, physicist, machine, run_jobs):
    def arc(seed, complexity):
        return arrive(machine, technique="vmat", complexity=complexity, seed=seed)

    def import_results(plans, portal):
        page.goto("/measurements/import/")
        page.get_by_label("CSV or xlsx file").set_input_files(sheet(plans, portal))
        page.get_by_role("button", name="Preview").click()
        page.get_by_role("button", name=f"Store {len(plans)} results").click()
        page.get_by_role("link", name="Import results").wait_for()
        run_jobs()

    clinic = TYPICAL.with_machine(gap_mm=-0.4)  # not quite the machine that the starter knows
    log_in(physicist)
    import_results([arc(40_000_000 + number, number * 0.618 % 1) for number in range(72)], clinic)

    menu("Models", "Training")
    page.get_by_role("link", name="Train a model").click()
    look("training-form")
    page.get_by_role("button", name="Start training").click()
    expect(page.get_by_text("Queued")).to_be_visible()
    run_jobs()
    page.get_by_role("link", name="Read the validation").wait_for()
    look("training-run")
    page.get_by_role("link", name="Read the validation").click()
    expect(page.locator("#triage")).to_contain_text("Failures caught")
    expect(page.locator("#triage")).to_contain_text("to catch 95% of new ones")
    look("validation")
    validation = page.url

    page.get_by_role("button", name="Run in shadow").click()
    expect(page.locator("#status")).to_contain_text("In shadow")
    for box in ("Linac 1", "VMAT", "6X"):
        page.get_by_label(box).check()
    page.get_by_label("Reason").fill("No failure was missed in the test.")
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Sign and commission").click()
    expect(page.locator("#status")).to_contain_text("It may clear plans within: Linac 1, VMAT, 6X")

    plain, hard, *later = (arc(41_000_000 + n, knob) for n, knob in enumerate([0.1, 0.9, *[0.5] * 6]))
    run_jobs()
    page.goto(hard.get_absolute_url())
    expect(page.locator("#triage")).to_contain_text("Predicted to fail")
    expect(page.locator("#why")).to_contain_text("Measured plans most like it")
    look("plan-flagged")
    page.goto(plain.get_absolute_url())
    expect(page.locator("#triage")).to_contain_text("Low risk")
    look("plan-cleared")

    import_results(later, clinic.with_machine(gap_mm=-1.3))
    page.goto("/")
    expect(page.get_by_text("is suspended. Drift on Linac 1")).to_be_visible()
    look("today-suspended")
    page.goto(plain.get_absolute_url())
    expect(page.locator("#standing")).to_contain_text("suspended")
    page.goto(validation)
    expect(page.locator("#since")).to_contain_text("of the last 6 plans")
    look("validation-suspended")
    with page.expect_download() as download:
        page.get_by_role("link", name="PDF report").click()
    assert download.value.path().read_bytes().startswith(b"%PDF")
    menu("Models", "Training")
    look("training-list")


def test_a_doubt_outlives_its_model_until_someone_signs(page, log_in, look, physicist, machine, run_jobs):
    older, newer = (commission(physicist, constant_model(machine, rate=rate), machine) for rate in (99, 99.5))
    plan = arrive(machine)
    run_jobs()
    log_in(physicist)

    def change_status(label):
        page.goto(newer.get_absolute_url())
        page.get_by_role("link", name="Change status").click()
        page.get_by_label(label, exact=True).check()
        page.get_by_label("Reason").fill("The panel was recalibrated.")
        page.get_by_role("button", name="Save").click()

    change_status("Suspended")
    expect(page.locator("#notices")).to_contain_text("Retiring it does not end it")
    change_status("Retired")
    expect(page.get_by_text("Nothing was changed")).to_be_visible()
    look("retire-unconfirmed")
    page.get_by_label("To retire it").check()
    page.get_by_role("button", name="Save").dblclick()
    expect(page.locator("#status")).to_contain_text("Retired")
    page.goto(plan.get_absolute_url())
    expect(page.locator("#standing")).to_contain_text("none has been signed for such plans since")

    page.goto(older.get_absolute_url())
    expect(page.locator("#notices")).to_contain_text("Signing this one for that part ends the doubt")
    look("validation-under-anothers-doubt")
    page.get_by_label("Reason").fill("It has agreed with every result since.")
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Sign and commission").click()
    expect(page.locator("#notices")).to_be_empty()
    page.goto(plan.get_absolute_url())
    expect(page.locator("#triage")).to_contain_text("Low risk")
