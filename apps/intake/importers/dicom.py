from apps.accounts.models import User
from apps.imaging.services import receive_dicom
from apps.intake.importers.base import Candidate, FileImporter
from apps.intake.models import Arrival
from apps.machine_qa.services.images import receive_rt_image
from apps.plans.services import receive_plan
from apps.plans.treatment_records import receive_record
from ml_engine.errors import InputError


def _store_plan(data: bytes, user: User | None) -> tuple[str, bool]:
    plan, is_new = receive_plan(data, user)
    if plan.not_checkable:
        raise InputError(
            f"{plan.not_checkable}, so it cannot be checked; its angles are kept for dose prediction"
        )
    return plan.get_absolute_url(), is_new


def _store_imaging(data: bytes, user: User | None) -> tuple[str, bool]:
    structure_set, is_new = receive_dicom(data, user)
    return structure_set.case.get_absolute_url() if structure_set else "", is_new


BY_MODALITY = {
    "RTPLAN": _store_plan,
    "RTRECORD": receive_record,
    "CT": _store_imaging,
    "RTSTRUCT": _store_imaging,
    "RTDOSE": _store_imaging,
}


class DicomImporter(FileImporter):
    kind, label, description = "dicom", "DICOM", "a DICOM file"

    def takes(self, candidate: Candidate) -> bool:
        return (
            candidate.ends_with(".dcm")
            or candidate.start[128:132] == b"DICM"
            or candidate.start[:2] in (b"\x02\x00", b"\x08\x00")  # a first tag, in a file with no preamble
        )

    def store(self, arrival: Arrival, data: bytes) -> tuple[str, bool]:
        from ml_engine.formats.dicom import OpenedFile

        modality = (opened := OpenedFile.of(data)).modality
        if modality == "RTIMAGE":
            return receive_rt_image(opened, arrival.machine, arrival.run.by)
        if modality not in BY_MODALITY:
            raise InputError(f"DICOM files of modality {modality or 'unknown'} are not used")
        return BY_MODALITY[modality](opened, arrival.run.by)
