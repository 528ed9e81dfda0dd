from apps.accounts.models import User
from apps.dose.services import receive_dicom
from apps.intake.importers.base import Candidate, FileImporter
from apps.intake.models import Arrival
from apps.measurements.comparing import receive_image
from apps.plans.services import import_plan
from ml_engine.errors import InputError


def _store_plan(data: bytes, user: User | None) -> tuple[str, bool]:
    try:
        plan, is_new = import_plan(data, user)
    except InputError as error:
        try:
            receive_dicom(data, user)
        except InputError:
            raise error from None
        raise InputError(
            f"{error}, so it cannot be checked; its angles are kept for dose prediction"
        ) from None
    return plan.get_absolute_url(), is_new


def _store_in_case(data: bytes, user: User | None) -> tuple[str, bool]:
    received = receive_dicom(data, user)
    return received.case.get_absolute_url() if received.case else "", received.is_new


BY_MODALITY = {
    "RTPLAN": _store_plan,
    "RTIMAGE": receive_image,
    "CT": _store_in_case,
    "RTSTRUCT": _store_in_case,
    "RTDOSE": _store_in_case,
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
        from ml_engine.formats.dicom import open_dicom

        with open_dicom(data, pixels=False) as dataset:
            modality = str(dataset.get("Modality", ""))[:16]
        if modality not in BY_MODALITY:
            raise InputError(f"DICOM files of modality {modality or 'unknown'} are not used")
        return BY_MODALITY[modality](data, arrival.run.by)
