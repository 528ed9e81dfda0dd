"""A plan with whatever came with it: from a DICOM folder, a zip of one, or an RT Plan alone."""

from dataclasses import dataclass
from pathlib import Path

from ml_engine.delivery.model import RTPlan
from ml_engine.errors import InputError
from ml_engine.formats.case_sources import Readers, folder_readers, headers_of, is_zip, naming, zip_readers
from ml_engine.formats.ct import IDENTITY_KEYWORDS, read_ct
from ml_engine.formats.dicom import open_dicom, text
from ml_engine.formats.dicom_headers import DicomHeader, Incomplete, belongs, same_patient, slices_for
from ml_engine.formats.planned_dose import read_planned_dose
from ml_engine.formats.reading import MAX_LOG_OR_PLAN_BYTES, parse_plan
from ml_engine.formats.rtdose import RECALCULATED_MARK
from ml_engine.formats.rtstruct import read_anatomy
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.dose import Dose
from ml_engine.progress import Progress, silent

Names = dict[DicomHeader, str]


@dataclass(frozen=True, eq=False)
class PlanCase:
    plan: RTPlan
    identity: dict[str, str]  # the DICOM elements that an export repeats
    anatomy: Anatomy | None = None
    planned: Dose | None = None
    notes: tuple[str, ...] = ()


def load_plan_case(path: Path, plan_name: str = "", progress: Progress = silent) -> PlanCase:
    """``plan_name`` is a label or file name, to choose among several plans."""
    if path.is_dir():
        return read_plan_case(folder_readers(path), plan_name, progress)
    with path.open("rb") as stream:
        if is_zip(start := stream.read(132)):
            return read_plan_case(zip_readers(path), plan_name, progress)
        data = start + stream.read(MAX_LOG_OR_PLAN_BYTES)
    return PlanCase(parse_plan(data), _identity(data))


def read_plan_case(readers: Readers, plan_name: str = "", progress: Progress = silent) -> PlanCase:
    names = headers_of(readers)
    plans = [header for header in names if header.modality == "RTPLAN"]
    chosen = [header for header in plans if plan_name in ("", header.label, Path(names[header]).name)]
    if not plans:
        raise InputError("there is no RT Plan")
    if len(chosen) != 1:
        raise InputError(
            f"choose one of the plans: {', '.join(Path(names[header]).name for header in plans)}"
        )
    header, data = chosen[0], readers[names[chosen[0]]]()
    with naming(names[header]):
        plan = parse_plan(data)
    doses = [one for one in names if one.modality == "RTDOSE" and RECALCULATED_MARK not in one.label]
    if not (anatomy := _anatomy(header, names, readers, progress)):
        return PlanCase(
            plan, _identity(data), notes=("Without its CT, the planned dose is not compared.",) * bool(doses)
        )

    frame_uid = anatomy.identity["FrameOfReferenceUID"]
    here = [one for one in doses if one.frame_uid == frame_uid and same_patient(one, header)]
    own = [one for one in here if one.refers_to == header.uid]
    notes, planned = [], None
    if not own and len(plans) == 1 and (own := [one for one in here if one.summation != "MULTI_PLAN"]):
        notes.append(
            "The RT Dose does not name this plan. It is compared all the same, since no other plan is here."
        )
    if own:
        try:
            planned, on_dose = read_planned_dose(
                (readers[names[one]]() for one in own), plan, anatomy.position
            )
            notes += on_dose
        except InputError as error:
            notes.append(f"The planned dose is not compared: {error}.")
    elif doses:
        notes.append("No RT Dose here is of this plan, patient and frame of reference, so none is compared.")
    return PlanCase(plan, anatomy.identity, anatomy, planned, tuple(notes))


def _identity(data: bytes) -> dict[str, str]:
    with open_dicom(data, pixels=False) as dataset:
        return {keyword: text(dataset, keyword) for keyword in IDENTITY_KEYWORDS}


def _anatomy(plan: DicomHeader, names: Names, readers: Readers, progress: Progress) -> Anatomy | None:
    """The plan's CT and structures. It is none only if neither is here, so a wrong one is never passed over."""
    sets, scans = ([header for header in names if header.modality == kind] for kind in ("RTSTRUCT", "CT"))
    if sets:
        if len(own := [header for header in sets if belongs(plan, header)]) != 1:
            raise InputError(
                "several structure sets fit the plan" if own else "the plan was made on another structure set"
            )
        slices = slices_for(own[0], names)
        files = (readers[names[header]]() for header in slices)
        return read_anatomy(readers[names[own[0]]](), files, len(slices), progress)[0]
    if not scans:
        return None
    slices = [header for header in scans if header.frame_uid == plan.frame_uid and same_patient(header, plan)]
    if len({header.series_uid for header in slices}) != 1:
        raise Incomplete(
            "the plan's structure set is missing, and no one CT series is in its frame of reference"
        )
    progress(0, "reading the CT")
    ct = read_ct((readers[names[header]]() for header in slices), len(slices))
    return Anatomy(ct.hu, ct.grid, (), ct.position, ct.identity, ct.notes, ct.scanner)
