import gzip
import io
import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import DatabaseError, transaction

from apps.audit.models import Entry
from apps.core import pdf
from apps.dose import selectors
from apps.dose.models import Case, Comparison, DosePrediction
from apps.dose.services import geometries
from apps.imaging import volumes
from apps.jobs import runner
from apps.jobs.handlers import Context
from apps.registry.kinds import kind_of
from apps.registry.models import ModelStatus, Run
from apps.registry.services import move, register
from ml_engine.errors import InputError
from ml_engine.voltron.model import DoseModel
from ml_engine.voltron.presets import default_preset
from tests.pages import open_form
from tests.support import PASSWORD


def goals(case, **changes):
    answers = {"anatomy": case.structure_set.anatomy_id, "version": selectors.default_version().pk}
    return answers | {"role-0": "target", "dose-0": 60, "role-1": "oar", "role-2": "body"} | changes


@pytest.fixture
def quick_model(db):
    """Narrow networks on small patches, in use for new cases."""
    return register(DoseModel.untrained("Quick", default_preset(8, 16)).to_bundle(), shipped=True)


def test_roles_are_confirmed_before_geometries_are_tried(export, upload, physicist_client, run_jobs):
    (case,) = upload(export.files(())).cases.values()
    url = case.get_absolute_url()

    def post(page, answers):
        return physicist_client.post(f"{url}{page}/", answers, follow=True).text

    assert "Confirm the roles" in post("predict", {"gantry": "C0"})
    for changes, reason in (
        ({"dose-0": ""}, "No prescription is given for PTV"),
        ({"dose-0": 6000}, "less than or equal to 200"),
        ({"dose-0": "nan"}, "Enter a number"),
        ({"role-0": "oar"}, "No structure is a target"),
        ({"role-2": ""}, "must be the body"),
        ({"anatomy": "0"}, "More of the CT has arrived"),
    ):
        assert reason in post("goals", goals(case, **changes))
    assert not case.setups.exists()

    assert "default limit 39 Gy" in post("goals", goals(case))
    assert "is not a field" in post("predict", {"gantry": "0 12o"})
    assert "outside the CT" in post("predict", {"gantry": "0 at (0 0 900)"})
    for angles in ("90", "0, 120, 240", "240;360;120"):
        post("predict", {"gantry": angles})
    token = selectors.activity(Case.objects.get())[1]
    polled = f"{url}progress/?token={token}&setup={case.setups.get().pk}"
    assert physicist_client.get(polled).status_code == 204
    run_jobs()
    assert "Compare the best two" in physicist_client.get(polled).text
    (ranked,) = selectors.rankings(DosePrediction.objects.all())
    assert [each.written for each, _ in ranked] == ["0 120 240", "90"]

    first = DosePrediction.objects.first()
    post("goals", goals(case))
    assert DosePrediction.objects.count() == 2
    post("goals", goals(case, **{"dose-0": 30}))
    assert DosePrediction.objects.filter(dose=None).count() == 2
    assert "have changed since" in physicist_client.get(first.get_absolute_url()).text
    with pytest.raises(DatabaseError), transaction.atomic():
        DosePrediction.objects.filter(pk=first.pk).update(summary=None)


def test_pages_and_the_export_say_what_the_dose_is(
    export, planned_gy, confirmed, physicist, physicist_client, run_jobs
):
    case = confirmed(replace(export, position="FFS").files((0, 120), planned_gy))
    own, other = Comparison.objects.get(), geometries.add_geometry(physicist, case, [45])
    run_jobs()
    for url in (case.get_absolute_url(), own.get_absolute_url(), other.get_absolute_url()):
        page = physicist_client.get(url).text
        assert "not for treatment" in page
        assert "<b>Simulated" not in page
    assert f"{own.pass_rate:.1f}%" in physicist_client.get(own.get_absolute_url()).text
    response = physicist_client.post(f"{other.get_absolute_url()}compare/{own.reference_id}/", follow=True)
    assert "planned with other beams" in response.text

    exported = physicist_client.get(f"{own.prediction.get_absolute_url()}export/").content
    dataset = pydicom.dcmread(io.BytesIO(exported))
    assert (dataset.PatientID, "NOT FOR TREATMENT" in dataset.DoseComment) == ("P-1", True)
    on_couch_gy = dataset.pixel_array[::-1, :, ::-1] * float(dataset.DoseGridScaling)
    assert np.allclose(on_couch_gy, volumes.read_volume(own.prediction.dose_id), atol=0.01)
    assert Entry.objects.get(action="data.exported").patient == "P-1"
    physicist_client.post("/dose/upload/", {"chosen": SimpleUploadedFile("again.dcm", exported)})
    run_jobs()
    assert "predicted dose" in case.references.last().refusal

    move(physicist, case.setup.version, ModelStatus.RETIRED, "Test")
    with pytest.raises(InputError, match="retired"):
        geometries.add_geometry(physicist, case, [50])


def test_a_large_case_is_thinned_for_the_viewer_without_moving_its_contours(export, upload, monkeypatch):
    monkeypatch.setattr(volumes, "MAX_SHOWN_VOXELS", 4000)
    (case,) = upload(export.files(())).cases.values()
    data = gzip.decompress(volumes.anatomy_for_viewer(case.facts, case.structure_set.anatomy_id))
    start = 4 + int.from_bytes(data[:4], "little")
    header, shown = json.loads(data[4:start]), tuple(slice(*part) for part in case.facts.shown)
    assert header["spacing"] == [4, 12, 12]
    start += 2 * np.prod(header["shape"])
    for region, structure in zip(header["regions"], export.case.structures, strict=True):
        mask = np.frombuffer(data, bool, np.prod(region["shape"]), start).reshape(region["shape"])
        assert np.array_equal(np.argwhere(mask) + region["corner"], np.argwhere(structure.mask[shown]))
        start += mask.size


def test_an_upload_of_nothing_useful_says_so(physicist_client):
    response = physicist_client.post("/dose/upload/", {"chosen": SimpleUploadedFile("a.txt", b"hello")})
    assert "no CT, DICOM RT file or case archive" in response.text


def test_fine_tuning_resumes_is_validated_on_held_out_patients_and_commissioned(
    export, planned_gy, quick_model, confirmed, physicist_client, client, make_user, run_jobs, monkeypatch
):
    assert "Commissioning needs" in physicist_client.get(f"/models/{quick_model.pk}/").text
    for number, share in enumerate((1, 1, 1, 0.5)):
        confirmed(replace(export, patient_id=f"P-{number}").files((0, 120), share * planned_gy))
    *fit, halved = Comparison.objects.values_list("pk", flat=True)
    assert "gets 30.0 Gy, but is prescribed 60 Gy" in physicist_client.get("/dose/training/new/").text
    answers = {"name": "Ours", "base": quick_model.pk, "steps": 3}
    assert (
        "at least 3 patients"
        in physicist_client.post("/dose/training/new/", answers | {"examples": fit[:2]}).text
    )
    assert (
        "valid choice"
        in physicist_client.post("/dose/training/new/", answers | {"examples": [*fit, halved]}).text
    )
    physicist_client.post("/dose/training/new/", answers | {"examples": fit})

    heard = []
    monkeypatch.setattr(Context, "report", lambda _, fraction, message: heard.append(message))
    monkeypatch.setattr(
        Context, "should_pause", lambda _: heard[-1] == "training step 2 of 3" not in heard[:-1]
    )
    runner.run(Run.objects.get().job_id)
    assert Run.objects.get().job.state == "queued"
    run_jobs()
    assert heard.count("training step 1 of 3") == 1
    version = Run.objects.get().version
    assert (len(version.card.data["trained_on"]), len(version.card.data["held_out"])) == (2, 1)
    assert "P-" not in repr(version.card)
    assert not any((settings.DATA_DIR / "work" / "training").iterdir())
    assert selectors.default_version() == quick_model

    url = f"/models/{version.pk}/"
    page = physicist_client.get(url)
    assert "Held-out plan" in page.text
    signed = {"sites": " Phantoms \nLung", "reason": "Test", "password": PASSWORD}
    form = open_form(physicist_client, url, "Sign and commission")
    assert "evidence has changed" in form.submit(**signed, evidence="stale").text
    form.submit(**signed)
    assert [selectors.default_version(site) for site in ("Lung", "Brain", "")] == [
        version,
        quick_model,
        quick_model,
    ]
    other = Case.objects.get(references__comparisons=halved)
    goals_form = open_form(physicist_client, f"{other.get_absolute_url()}goals/")
    assert goals_form.choices["site"] == ["Lung", "Phantoms", ""]
    assert (
        "not commissioned for this case&#x27;s site"
        in goals_form.submit(version=version.pk, follow=True).text
    )
    for case in Case.objects.filter(references__comparisons__in=fit):
        page = open_form(physicist_client, f"{case.get_absolute_url()}goals/").submit(
            site="Phantoms", follow=True
        )
        assert "commissioned for Phantoms" in page.text
        said = "learned from this patient" in physicist_client.get(case.get_absolute_url()).text
        assert said == (case.person in version.card.data["trained_on"])
    run_jobs()
    (unseen,) = (each for each in kind_of(version).comparisons if each.reference.case != other)
    assert [unseen.reference.case.person] == version.card.data["held_out"]
    written = []
    paragraph = pdf._paragraph
    monkeypatch.setattr(
        pdf, "_paragraph", lambda text, style: written.append(str(text)) or paragraph(text, style)
    )
    assert physicist_client.get(f"{url}report/").content.startswith(b"%PDF")
    assert {"Phantoms, Lung", "Commissioned for the stated scope", f"{unseen.mae_gy:.2f}"} <= set(written)
    assert not any("P-" in text for text in written)
    client.force_login(make_user("viewer", "viewer"))
    assert "Sign and commission" not in client.get(f"/models/{quick_model.pk}/").text
    move(None, version, ModelStatus.SUSPENDED, "In doubt")
    assert selectors.default_version("Lung") == quick_model


def test_retiring_is_confirmed_and_can_be_undone(physicist_client):
    only = selectors.default_version()
    url = f"{only.get_absolute_url()}status/"
    assert "It is the general model" in physicist_client.get(url).text
    form = open_form(physicist_client, url)
    assert "status" not in form.values
    assert "Nothing was changed" in form.submit(status="retired", reason="A slip").text
    assert selectors.default_version() == only
    form.submit(status="retired", reason="A slip", confirmed="on")
    assert selectors.default_version() is None
    open_form(physicist_client, url).submit(status="trained", reason="It was a slip")
    assert selectors.default_version() == only


def test_a_geometry_is_corrected_withdrawn_and_brought_back(
    export, quick_model, confirmed, physicist, physicist_client, run_jobs
):
    case = confirmed(export.files((0, 120)))
    planned, typo = DosePrediction.objects.get(), geometries.add_geometry(physicist, case, [10, 19])
    run_jobs()

    def ranked():
        return sorted(
            [f.gantry_deg for f in each.fields] for each in selectors.geometries(Case.objects.get().setup)
        )

    def change(prediction, **typed):
        form = open_form(physicist_client, f"{prediction.get_absolute_url()}withdraw/")
        return form.submit(**{"reason": "A typing error"} | typed, follow=True).text

    assert "beams of a stored RT Plan" in change(planned)
    assert "required" in change(typo, reason="")
    assert "same fields" in change(typo, gantry="19, 10")
    assert "is not a field" in change(typo, gantry="10 19o")
    assert ranked() == [[0, 120], [10, 19]]
    assert "10°, 19°, corrected to 10°, 190°" in change(typo, gantry="10, 190")
    assert ranked() == [[0, 120], [10, 190]]
    assert "already been withdrawn" in change(typo)
    page = physicist_client.get(f"{typo.get_absolute_url()}export/", follow=True).text
    assert "cannot be exported" in page and "A typing error" in page
    assert Entry.objects.get(action="dose.withdrawn").patient == "P-1"

    change(DosePrediction.objects.last())
    physicist_client.post(f"{case.get_absolute_url()}goals/", goals(case, **{"dose-0": 30}))
    assert [each.written for each in Case.objects.get().setup.predictions.all()] == ["0 120"]
    geometries.add_geometry(physicist, case, [10, 19])
    assert ranked() == [[0, 120], [10, 19]]
