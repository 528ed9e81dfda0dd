"""A portal comparison is one measurement: stored once, and moved or withdrawn whole."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.core.stamps import STALE
from apps.files.services import store
from apps.measurements import selectors, services
from apps.measurements.models import Comparison, Image, Measurement
from apps.measurements.services import comparing
from apps.upgrades.evidence import catch_up
from ml_engine.errors import InputError
from ml_engine.progress import silent
from ml_engine.simulation.portal_file import portal_image_bytes
from tests.engine.results.test_portal_images import NOON, field
from tests.pages import open_form

pytestmark = pytest.mark.django_db


def images(scale=1.028, **tags):
    """Of a verification plan. Each call is another export, with its own UIDs."""
    tags = {"PatientID": "007", "plan_uid": "1.9", "ReferencedBeamNumber": 1, **tags}
    dose = field(40, 3)
    return portal_image_bytes(dose, 3, **tags), portal_image_bytes(
        dose * scale, 3, **{"taken_at": NOON, **tags}
    )


def beams_counted():
    return [row.beam and row.beam.name for row in selectors.current()]


@pytest.fixture
def plan(arrive):
    return arrive(uid="1.2")


@pytest.fixture
def comparison(plan, physicist, run_jobs):
    comparison = comparing.request_comparison(physicist, *images(), plan.beams.get(name="CW"))
    run_jobs()
    return comparison


def test_the_same_pair_for_the_right_beam_moves_there(comparison, plan, physicist, run_jobs):
    before = [(row.pass_rate, row.verdict) for row in selectors.current()]
    assert comparing.request_comparison(physicist, *images(), plan.beams.get(name="CCW")) == comparison
    run_jobs()
    assert beams_counted() == ["CCW"] * 4
    assert [(row.pass_rate, row.verdict) for row in selectors.current()] == before
    assert all(row.reason and row.supersedes.beam.name == "CW" for row in selectors.current())


def test_it_moves_while_it_still_waits(plan, physicist, run_jobs):
    for name in ("CW", "CCW"):
        comparing.request_comparison(physicist, *images(), plan.beams.get(name=name))
    run_jobs()
    assert (beams_counted(), Measurement.objects.count()) == (["CCW"] * 4, 4)


def test_it_is_moved_withdrawn_and_counted_again_on_its_page(
    comparison, plan, arrive, physicist_client, told
):
    boost, page = arrive("Boost", beams=("B1",)), comparison.get_absolute_url()
    earlier = open_form(physicist_client, f"{page}withdraw/")
    told.clear()
    open_form(physicist_client, f"{page}move/").submit(beam=boost.beams.get().pk, reason="The boost's")
    assert (beams_counted(), told) == (["B1"] * 4, {plan.pk, boost.pk})
    assert STALE in earlier.submit(reason="Wrong plan").text
    shown = open_form(physicist_client, f"{page}withdraw/").submit(reason="Imager fault", follow=True).text
    assert (beams_counted(), "Reason: Imager fault" in shown) == ([], True)
    comparing.request_comparison(None, *images())
    assert beams_counted() == []
    open_form(physicist_client, f"{page}move/").submit(beam=plan.beams.get(name="CW").pk, reason="No fault")
    assert beams_counted() == ["CW"] * 4


def test_one_rate_is_never_corrected_or_withdrawn_alone(comparison, physicist, physicist_client):
    row = selectors.current()[0]
    for changes, cause in (({"pass_rate": 50}, "computed"), ({"field_name": ""}, "one field")):
        with pytest.raises(InputError, match=cause):
            services.correct(physicist, row, "Typo", **changes)
    open_form(physicist_client, f"{row.get_absolute_url()}correct/").submit(reason="Beam", field_name="CCW")
    assert beams_counted() == ["CCW"] * 4
    services.withdraw(physicist, selectors.current()[1], "Imager fault")
    assert beams_counted() == []


@pytest.mark.parametrize("tags", [{"PatientID": "008"}, {"PatientID": "", "plan_uid": "1.8"}])
def test_another_patients_images_are_refused_on_a_plans_page(plan, arrive, physicist_client, tags):
    arrive(patient="008", uid="1.8")
    files = {
        role: SimpleUploadedFile("RI.dcm", data)
        for role, data in zip(("predicted", "measured"), images(**tags), strict=True)
    }
    page = physicist_client.post(f"/measurements/plan/{plan.pk}/portal/", files)
    assert "The images are of another patient." in page.text
    assert not Comparison.objects.exists()


def test_a_pair_that_is_exported_again_is_stored_once_however_it_arrives(comparison, physicist, run_jobs):
    predicted, measured = images()
    rescaled = portal_image_bytes(
        field(40, 3) * 1.028 + 2e-5, 3, taken_at=NOON, PatientID="007", plan_uid="1.9", ReferencedBeamNumber=1
    )
    assert comparing.request_comparison(physicist, predicted, rescaled) == comparison
    for data in (predicted, measured, rescaled):
        comparing.receive_image(data)
    run_jobs()
    assert (Measurement.objects.count(), Image.objects.count(), selectors.unpaired_images().count()) == (
        4,
        2,
        0,
    )
    comparing.receive_image(images(scale=1.029)[1])
    run_jobs()
    assert Measurement.objects.count() == 8


def test_an_acquired_image_without_the_vendors_word_is_paired(plan, run_jobs):
    untyped = images(plan_uid="1.2", taken_at=None, ImageType=["ORIGINAL", "PRIMARY", "PORTAL"])[1]
    for data in (untyped, images(plan_uid="1.2")[0]):
        comparing.receive_image(data)
    run_jobs()
    assert beams_counted() == ["CW"] * 4


@pytest.mark.parametrize(
    ("day", "cause"), [("00010101", "year 1 "), ("00270101", "year 27"), ("20720101", "future")]
)
def test_an_image_with_an_absurd_date_is_refused_at_once(day, cause):
    predicted, measured = images(AcquisitionDate=day)
    for send in (
        lambda: comparing.receive_image(measured),
        lambda: comparing.request_comparison(None, predicted, measured),
    ):
        with pytest.raises(InputError, match=cause):
            send()
    comparing.receive_image(predicted)
    assert Image.objects.get().taken_at is None


@pytest.mark.parametrize("prediction_came_before", [True, False])
def test_an_untyped_image_that_the_first_release_stored_is_paired(plan, run_jobs, prediction_came_before):
    prediction = images(plan_uid="1.2")[0]
    if prediction_came_before:
        comparing.receive_image(prediction)
    names = {
        "patient_identifier": "007",
        "patient_key": plan.patient.key,
        "plan_uid": "1.2",
        "beam_number": 1,
    }
    for origin in ("ORIGINAL", "DERIVED"):  # the second is still not known to be measured
        data = images(plan_uid="1.2", taken_at=None, ImageType=[origin, "PRIMARY", "PORTAL"])[1]
        Image.objects.create(original=store(data), key=origin, **names)
    catch_up(silent)
    if not prediction_came_before:
        comparing.receive_image(prediction)
    run_jobs()
    assert beams_counted() == ["CW"] * 4
    assert [image.key for image in selectors.unpaired_images()] == ["DERIVED"]
