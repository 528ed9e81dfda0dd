"""One stored plan, with keys to its imaging, and one opening of each file."""

import io
from dataclasses import replace
from itertools import permutations

import numpy as np
import pydicom
import pytest

from apps.audit.models import Entry
from apps.dose.models import Case, DosePrediction
from apps.imaging.models import PlannedDose, StructureSet
from apps.imaging.selectors import anatomy_of
from apps.imaging.services import receive_dicom
from apps.intake.models import Arrival
from apps.intake.services import upload
from apps.plans.models import Plan
from apps.plans.selectors import plans_matching
from apps.plans.services import receive_plan
from apps.review.models import Review
from ml_engine.patient.anatomy import Anatomy
from ml_engine.simulation.case_files import CaseExport
from ml_engine.simulation.phantoms import small_phantom
from tests.apps.dose.test_dose_intake import edited

pytestmark = pytest.mark.django_db
EXPORT = CaseExport(small_phantom(), "P-1", position="FFS")
DOSE = EXPORT.dose(np.ones(EXPORT.case.hu.shape))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_plan_finds_its_structure_set_and_dose_in_any_order(order):
    plan = edited(EXPORT.plan([0]), ApprovalStatus="APPROVED", PlanIntent="CURATIVE")
    arrivals = [(receive_plan, plan), (receive_dicom, EXPORT.structure_set()), (receive_dicom, DOSE)]
    for receive, data in (arrivals[index] for index in order):
        receive(data)
    plan = Plan.objects.get()
    assert (plan.structure_set, plan.planned_dose) == (
        StructureSet.objects.get(),
        PlannedDose.objects.get(modality="RTDOSE"),
    )
    assert (plan.frame_uid, plan.patient_position) == (EXPORT.uid("frame"), "FFS")
    assert (plan.approval, plan.intent, plan.prescriptions[0].dose_gy) == ("APPROVED", "CURATIVE", 60)


@pytest.mark.parametrize(
    "elements", [{"PatientID": "P-2"}, {"FrameOfReferenceUID": "1.2"}, {"DoseSummationType": "BEAM"}]
)
def test_only_the_whole_dose_of_this_patient_and_frame_is_the_plans(elements):
    plan, _ = receive_plan(EXPORT.plan([0]))
    receive_dicom(edited(DOSE, **elements))
    receive_dicom(edited(EXPORT.structure_set(), PatientID="P-2"))
    plan.refresh_from_db()
    assert (plan.planned_dose, plan.structure_set) == (None, None)


def test_a_plan_that_names_no_structure_set_is_tied_only_while_one_fits():
    receive_plan(edited(EXPORT.plan([0]), ReferencedStructureSetSequence=[]))
    only, _ = receive_dicom(EXPORT.structure_set())
    assert Plan.objects.get().structure_set == only
    receive_dicom(edited(EXPORT.structure_set(), SOPInstanceUID="1.2"))
    assert Plan.objects.get().structure_set is None


def test_a_new_export_of_the_same_beams_restates_approval_and_prescription():
    first = edited(EXPORT.plan([0]), ApprovalStatus="UNAPPROVED", DoseReferenceSequence=[])
    plan, _ = receive_plan(first)
    for _ in range(2):
        assert receive_plan(edited(EXPORT.plan([0]), ApprovalStatus="APPROVED")) == (plan, False)
    plan.refresh_from_db()
    assert (plan.approval, plan.prescriptions[0].dose_gy) == ("APPROVED", 60)
    assert Entry.objects.filter(action="plan.restated").count() == 1


def test_a_structure_set_needs_no_target(run_jobs):
    dataset = pydicom.dcmread(io.BytesIO(EXPORT.structure_set()))
    files = [
        *EXPORT.ct().values(),
        edited(EXPORT.structure_set(), StructureSetROISequence=dataset.StructureSetROISequence[1:]),
    ]
    for data in files:
        receive_dicom(data)
    run_jobs()
    structure_set = StructureSet.objects.get()
    assert [region.name for region in anatomy_of(structure_set).regions] == ["Cord", "BODY"]
    assert structure_set.facts.has_contours


def test_a_plan_without_mu_is_predicted_and_never_looks_checked(physicist, physicist_client, run_jobs):
    without_mu = edited(EXPORT.plan([0, 90]), FractionGroupSequence=[])
    upload((EXPORT.files(()) | {"RP.dcm": without_mu}).items(), None, physicist)
    run_jobs()
    plan = Plan.with_uncheckable.get()
    assert receive_plan(without_mu) == (plan, False)
    assert (plan.structure_set, DosePrediction.objects.get().written) == (StructureSet.objects.get(), "0 90")
    assert "cannot be checked" in Arrival.objects.get(state="rejected").cause
    assert not (Review.objects.exists() or plans_matching("P-1") or plan.patient.plans.exists())
    assert physicist_client.get(plan.get_absolute_url()).status_code == 404
    assert "Not checked" in physicist_client.get(Case.objects.get().get_absolute_url()).text

    finished, is_new = receive_plan(EXPORT.plan([0, 90]))
    page = physicist_client.get(Case.objects.get().get_absolute_url()).text
    assert is_new and finished.get_absolute_url() in page and "Not checked" not in page


def test_intake_parses_each_dicom_file_once(physicist, run_jobs, monkeypatch):
    one_slice = replace(EXPORT, slices=[3]).ct()  # too few to be assembled
    without_mu = edited(EXPORT.plan([5], "Other"), FractionGroupSequence=[])
    files = one_slice | {
        "RS.dcm": EXPORT.structure_set(),
        "RP.dcm": EXPORT.plan([0]),
        "RD.dcm": DOSE,
        "a.dcm": without_mu,
    }
    opened, dcmread = [], pydicom.dcmread
    monkeypatch.setattr(
        pydicom, "dcmread", lambda file, **how: opened.append(file.getvalue()) or dcmread(file, **how)
    )
    upload(files.items(), None, physicist)
    run_jobs()
    assert Plan.with_uncheckable.count() == 2
    assert sorted(opened) == sorted(files.values())


def test_a_plans_ct_slice_is_drawn_without_reading_the_anatomy(physicist_client, run_jobs, monkeypatch):
    for data in (*EXPORT.ct().values(), EXPORT.structure_set()):
        receive_dicom(data)
    run_jobs()
    page = f"{receive_plan(EXPORT.plan([0]))[0].get_absolute_url()}beams/"
    with monkeypatch.context() as patch:
        patch.delattr(Anatomy, "from_bytes")
        shown = physicist_client.get(page).context
    assert shown["caption"].startswith("The CT slice")
    as_in_0_2_0 = replace(StructureSet.objects.get().facts, pictures="")
    StructureSet.objects.update(facts=as_in_0_2_0)
    assert physicist_client.get(page).context["figure"] == shown["figure"]
