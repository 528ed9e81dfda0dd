"""What each file of a DICOM case is, and which files belong together."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataset import Dataset

from ml_engine.errors import InputError
from ml_engine.formats.dicom import is_dicom, open_dicom, text
from ml_engine.identifiers import name_key

MODALITIES = ("CT", "RTSTRUCT", "RTPLAN", "RTDOSE")
MAX_SLICES = 2000
_CONTENT_GROUPS = {0x0018, 0x0020, 0x0028, 0x3004, 0x3006, 0x300A, 0x300C, 0x7FE0}
_LABELS = ("StructureSetLabel", "RTPlanLabel", "SeriesDescription")


class NotOfACase(InputError):
    """A sound file of another kind, such as an MR image or a read-me. Among many files it is passed over."""


class Incomplete(InputError):
    """A case that lacks some files, which may yet arrive."""


@dataclass(frozen=True)
class DicomHeader:
    """What a CT slice, structure set, plan or dose says of itself."""

    modality: str
    uid: str
    series_uid: str
    frame_uid: str
    patient_id: str
    patient_name: str
    label: str
    refers_to: str  # a structure set's CT series, a plan's structure set, a dose's plan; or empty
    image_uids: tuple[str, ...]  # the slices that a structure set lists
    fingerprint: str  # the same however the file travelled, and different once its content changes
    summation: str  # what a dose is summed over, such as PLAN or BEAM


def identify(data: bytes) -> DicomHeader:
    """Read what a CT slice, structure set, plan or dose says of itself. Any other file raises NotOfACase."""
    if not is_dicom(data):
        raise NotOfACase("not a DICOM file")
    with open_dicom(data) as dataset:
        content = hashlib.sha256()
        _digest(dataset, content)
        modality = text(dataset, "Modality")[:16]
        if modality not in MODALITIES:
            raise NotOfACase(f"its modality is {modality or 'missing'}, not {', '.join(MODALITIES)}")
        if modality == "CT" and "LOCALIZER" in (dataset.get("ImageType") or ()):
            raise NotOfACase("it is a scout view, not a CT slice")
        if modality == "CT" and not dataset.get("PixelData"):
            raise InputError("the CT slice holds no image")
        frame_uid, refers_to, image_uids = _references(dataset, modality)
        uid, patient_id = text(dataset, "SOPInstanceUID"), text(dataset, "PatientID")
        if not uid or not (frame_uid or modality == "RTPLAN"):
            raise InputError("the file lacks its own UID or its frame of reference")
        content.update(repr((modality, uid, patient_id)).encode())
        return DicomHeader(
            modality,
            uid,
            text(dataset, "SeriesInstanceUID"),
            frame_uid,
            patient_id,
            text(dataset, "PatientName"),
            next(filter(None, (text(dataset, keyword) for keyword in _LABELS)), ""),
            refers_to,
            image_uids,
            content.hexdigest(),
            text(dataset, "DoseSummationType").upper()[:16],
        )


def _digest(dataset: Dataset, content: "hashlib._Hash") -> None:
    """Hash the values as they were written, which no transfer syntax changes and which need no decoding."""
    for element in list(dataset.elements()):
        tag = element.tag
        if tag.group not in _CONTENT_GROUPS or not dictionary_has_tag(tag):
            continue
        content.update(tag.to_bytes(4))
        if dictionary_VR(tag) == "SQ":
            for item in dataset[tag].value:
                _digest(item, content)
        elif isinstance(element.value, bytes):
            content.update(element.value.rstrip(b"\0 "))


def _references(dataset: Dataset, modality: str) -> tuple[str, str, tuple[str, ...]]:
    frame_uid = text(dataset, "FrameOfReferenceUID")
    if modality != "RTSTRUCT":
        keyword = "ReferencedStructureSetSequence" if modality == "RTPLAN" else "ReferencedRTPlanSequence"
        items = dataset.get(keyword) or []
        one = modality != "CT" and len(items) == 1
        return frame_uid, text(items[0], "ReferencedSOPInstanceUID") if one else "", ()

    frames = dataset.get("ReferencedFrameOfReferenceSequence") or []
    regions = dataset.get("StructureSetROISequence") or []
    used = Counter(filter(None, (text(region, "ReferencedFrameOfReferenceUID") for region in regions)))
    listed_uid = text(frames[0], "FrameOfReferenceUID") if frames else frame_uid
    frame_uid = used.most_common(1)[0][0] if used else listed_uid
    candidates = [
        series
        for frame in frames
        if text(frame, "FrameOfReferenceUID") == frame_uid
        for study in frame.get("RTReferencedStudySequence") or []
        for series in study.get("RTReferencedSeriesSequence") or []
    ]
    series = max(candidates, key=lambda each: len(each.get("ContourImageSequence") or []), default=Dataset())
    images = series.get("ContourImageSequence") or []
    if len(images) > MAX_SLICES:
        raise InputError(f"the structure set lists more than {MAX_SLICES} slices")
    image_uids = {text(image, "ReferencedSOPInstanceUID") for image in images} - {""}
    return frame_uid, text(series, "SeriesInstanceUID"), tuple(sorted(image_uids))


def same_patient(one: DicomHeader, other: DicomHeader) -> bool:
    return name_key(one.patient_id) == name_key(other.patient_id)


def slices_for(structures: DicomHeader, headers: Iterable[DicomHeader]) -> list[DicomHeader]:
    """The CT that a structure set was drawn on. Of two files with one UID, the later is taken."""
    every_slice = [header for header in headers if header.modality == "CT"]
    slices = {header.uid: header for header in every_slice if header.frame_uid == structures.frame_uid}
    elsewhere = [header for header in every_slice if header.uid not in slices]
    listed = set(structures.image_uids)
    if any(
        one.uid in listed or (not slices and one.series_uid == structures.refers_to != "")
        for one in elsewhere
    ):
        raise InputError(
            "the structure set is in another frame of reference than the CT that it names, so its contours "
            "cannot be placed on that CT; export the two together"
        )
    if elsewhere and not slices:
        raise Incomplete(
            "the CT of the structure set is missing: the CT here is in another frame of reference"
        )
    if missing := listed - set(slices):
        raise Incomplete(f"the CT lacks {len(missing)} of the {len(listed)} slices of its structure set")
    series = {slices[uid].series_uid for uid in listed} or {structures.refers_to} - {""}
    chosen = [header for header in slices.values() if header.series_uid in series or not series]
    if len(chosen) < 2:
        raise Incomplete("the CT of the structure set is missing")
    if len({header.series_uid for header in chosen}) > 1:
        raise InputError("several CT series fit the structure set, and it does not name one")
    if not all(same_patient(header, structures) for header in chosen):
        raise InputError("the CT and the structure set have different patient IDs")
    if len(chosen) > MAX_SLICES:
        raise InputError(f"the CT has more than {MAX_SLICES} slices")
    return chosen


def belongs(header: DicomHeader, structures: DicomHeader) -> bool:
    """Whether a plan was made on this structure set, or a dose lies in its frame of reference."""
    if not same_patient(header, structures) or header.frame_uid not in ("", structures.frame_uid):
        return False
    if header.modality == "RTPLAN" and header.refers_to:
        return header.refers_to == structures.uid
    return header.modality in ("RTPLAN", "RTDOSE") and bool(header.frame_uid)
