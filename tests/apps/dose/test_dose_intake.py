import io
import random
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pydicom
import pytest
from django.utils import timezone

from apps.dose import demo, selectors
from apps.dose.models import Case, Comparison, DosePrediction
from apps.imaging import selectors as imaging
from apps.imaging import volumes
from apps.imaging.models import LATE_SLICES, DicomFile
from apps.imaging.services import SETTLE, read_settled, receive_dicom
from apps.jobs.models import Job
from apps.plans.services import import_plan, receive_plan
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import write_case, write_reference_plan
from ml_engine.planning.case import ReferencePlan
from ml_engine.simulation.case_files import zipped


def edited(data, **elements):
    dataset = pydicom.dcmread(io.BytesIO(data))
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    dataset.save_as(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("seed", range(2))
def test_files_in_any_order_and_twice_make_one_predicted_and_compared_case(
    export, planned_gy, run_jobs, seed
):
    files = list(export.files((0, 120, 240), planned_gy).items())
    random.Random(seed).shuffle(files)

    def is_new(name, data):
        return (receive_plan if name == "RP.dcm" else receive_dicom)(data)[1]

    for file in files:
        assert is_new(*file)
        run_jobs()
    jobs = Job.objects.count()
    assert not any(is_new(*file) for file in files)
    assert Job.objects.count() == jobs

    case, comparison = Case.objects.get(), Comparison.objects.get()
    assert (case.status, case.patient.identifier) == ("Roles to confirm", "P-1")
    assert np.array_equal(imaging.anatomy_of(case.structure_set).hu, export.case.hu)
    assert comparison.prediction.written == "0 120 240"
    predicted_gy = volumes.read_volume(comparison.prediction.dose_id)
    assert comparison.mae_gy == pytest.approx(abs(predicted_gy - planned_gy)[planned_gy > 0].mean(), abs=0.01)
    assert predicted_gy[export.case.target_mask].mean() > 45


@pytest.mark.parametrize("order", [1, -1])
def test_a_ct_in_another_frame_of_reference_is_named_as_such(export, run_jobs, order):
    slices = [edited(data, FrameOfReferenceUID="1.2.3") for data in export.ct().values()]
    for data in [*slices, export.structure_set()][::order]:
        receive_dicom(data)
    run_jobs()
    case = Case.objects.get()
    assert "another frame of reference" in case.structure_set.refusal and not case.structure_set.waiting


@pytest.mark.parametrize("groups", [1, 2])
def test_a_fraction_groups_dose_counts_only_if_its_plan_has_no_other(export, planned_gy, upload, groups):
    (case,) = upload(
        export.files(()) | {"RD": edited(export.dose(planned_gy), DoseSummationType="FRACTION")}
    ).cases.values()
    plan = export.plan((0, 120, 240))
    (group,) = pydicom.dcmread(io.BytesIO(plan)).FractionGroupSequence
    upload({"RP": edited(plan, FractionGroupSequence=[group] * groups)})
    reference = case.references.get()
    assert bool(reference.dose_id) == bool(reference.plan) == (groups == 1)
    assert ("fraction groups" in reference.refusal) == (groups == 2)


def test_a_case_says_what_it_waits_for(export, run_jobs, physicist_client):
    *slices, last = export.ct().values()
    assert [receive_dicom(data)[0] for data in slices] == [None] * 23
    assert "23 CT or dose files" in physicist_client.get("/dose/").text
    case = receive_dicom(export.structure_set())[0].case
    assert not Job.objects.exists()
    assert "lacks 1 of the 24 slices" in physicist_client.get(case.get_absolute_url()).text
    assert imaging.files_without_structure_set() == []
    receive_dicom(last)
    run_jobs()
    case.refresh_from_db()
    assert (case.status, case.setup, case.suggestions[0].dose_gy) == ("Roles to confirm", None, None)


def test_slices_that_are_not_listed_are_read_once_they_stop_arriving(export, run_jobs, monkeypatch):
    receive_dicom(edited(export.structure_set(), ReferencedFrameOfReferenceSequence=[]))
    for data in export.ct().values():
        receive_dicom(data)
        read_settled()
    assert not Job.objects.exists()
    later = timezone.now() + SETTLE + timedelta(seconds=1)
    monkeypatch.setattr(timezone, "now", lambda: later)
    read_settled()
    run_jobs()
    assert (Case.objects.get().facts.grid, Case.objects.get().structure_set.due_at) == (
        export.case.grid,
        None,
    )


def test_late_slices_join_a_case_until_it_is_set_up(export, upload, confirmed):
    slices, middle = export.ct(), replace(export, slices=range(2, 22))
    (case,) = upload(middle.files(())).cases.values()
    assert case.facts.grid.shape[0] == 20
    case = confirmed({name: slices[name] for name in ("CT.001.dcm", "CT.022.dcm")} | {"RP": export.plan([0])})
    assert case.facts.grid.shape[0] == 22
    (case,) = upload({"late": slices["CT.000.dcm"]}).cases.values()
    assert (case.facts.grid.shape[0], case.facts.notes) == (22, (LATE_SLICES,))


def test_an_imported_plan_is_predicted_when_its_case_is_stored_and_its_geometry_new(export, upload, run_jobs):
    early, _ = import_plan(export.plan([0, 90], "Before the CT"))
    (case,) = upload(export.files(())).cases.values()
    assert list(selectors.cases_of_plan(early)) == [case]
    another_set = pydicom.dcmread(io.BytesIO(export.plan([5]))).ReferencedStructureSetSequence
    another_set[0].ReferencedSOPInstanceUID = "1.2.3"
    prone = pydicom.dcmread(io.BytesIO(export.plan([5]))).PatientSetupSequence
    prone[0].PatientPosition = "HFP"
    for data in (
        export.plan([90, 0], "The same beams"),
        export.plan([10, 200], "New beams"),
        edited(export.plan([40], "Prone"), PatientSetupSequence=prone),
        edited(export.plan([20], "Redrawn"), ReferencedStructureSetSequence=another_set),
        edited(export.plan([30], "Not theirs"), PatientID="P-2"),
    ):
        import_plan(data)
    run_jobs()
    assert [each.written for each in DosePrediction.objects.exclude(dose=None)] == ["0 90", "10 200"]
    assert "position is HFP" in selectors.plans_of(case)[-1].refusal


def test_nothing_is_predicted_on_a_guessed_prescription(export, upload):
    target, *others = export.case.structures
    goals = (replace(export.case.goals[0], structure="PTV60"), *export.case.goals[1:])
    named = replace(
        export, case=replace(export.case, structures=(replace(target, name="PTV60"), *others), goals=goals)
    )
    (case,) = upload(
        named.files(()) | {"RP": edited(named.plan([0]), DoseReferenceSequence=[])}
    ).cases.values()
    assert (case.suggestions[0].dose_gy, case.setup, len(selectors.plans_of(case))) == (60, None, 1)


def test_refusals_are_kept_with_their_reasons(export, planned_gy, upload, physicist_client):
    dose = edited(export.dose(planned_gy), DoseSummationType="BEAM")
    outcome = upload(
        {"a.zip": zipped(export.files(()) | {"RD": dose, "x/cut": dose[:900], "x/read.me": b"hi"})}
    )
    assert (outcome.stored, outcome.passed_over, outcome.errors[0][:4]) == (26, 1, "cut:")
    assert "summed by BEAM" in physicist_client.get(Case.objects.get().get_absolute_url()).text

    other = replace(export, patient_id="P-2")
    lying = {name: edited(data, PatientPosition="HFDR") for name, data in other.ct().items()}
    (case,) = upload(lying | {"RS": other.structure_set()}).cases.values()
    assert "decubitus right" in physicist_client.get(case.get_absolute_url()).text
    stored = DicomFile.objects.count()
    with pytest.raises(InputError, match="modality is MR"):
        receive_dicom(edited(lying["CT.000.dcm"], Modality="MR"))
    assert DicomFile.objects.count() == stored


def test_an_archive_states_its_own_goals_and_gives_what_its_dicom_gives(export, planned_gy, upload):
    plan = write_reference_plan(ReferencePlan((0, 120), planned_gy))
    files = {"b_C1.npz": plan, "a_C1.npz": plan, "a.npz": write_case(export.case), "c.npz": b"PK broken"}
    outcome = upload(files)
    (case,) = outcome.cases.values()
    assert sorted(error[:8] for error in outcome.errors) == ["b_C1.npz", "c.npz: i"]
    assert (case.status, case.setup.goals[1].dose_gy) == ("Ready", 20)
    assert upload(files).cases.keys() == {case.pk}
    assert Comparison.objects.get().same_beams

    body_default = pydicom.dcmread(io.BytesIO(export.plan([0, 120]))).DoseReferenceSequence[:2]
    upload(export.files(()) | {"RP": edited(export.plan([0, 120]), DoseReferenceSequence=body_default)})
    # Contours and masks give slightly different histograms, which steer the optimiser and set the factor.
    from_archive, from_dicom = (
        volumes.read_volume(each.dose_id) / each.summary.scaling.factor
        for each in DosePrediction.objects.all()
    )
    assert abs(from_archive - from_dicom).max() < 0.3


def test_the_demo_queues_two_geometries_once(physicist):
    assert demo.populate(physicist) == demo.populate(physicist)
    queued = Case.objects.get().setup.predictions.filter(job__state="queued")
    assert list(map(str, queued)) == ["5 equispaced", "Full arc"]
