"""DICOM RT Dose: a planning system's dose read, and a prediction written as one."""

import io
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, RTDoseStorage, RTPlanStorage, generate_uid

from ml_engine.errors import InputError
from ml_engine.formats.ct import IDENTITY_KEYWORDS, axial_image, evenly_spaced
from ml_engine.formats.dicom import open_dicom, text
from ml_engine.patient.dose import MAX_DOSE_GY, Dose
from ml_engine.patient.grid import SAME_MM, Grid, vector
from ml_engine.patient.positions import signs_of, turned
from ml_engine.planning.fields import Geometry
from ml_engine.planning.notation import describe

MARK = "PREDICTION - NOT FOR TREATMENT"
RECALCULATED_MARK = "RECALCULATED FOR QA - NOT FOR TREATMENT"
GREY_16_BIT = {
    "SamplesPerPixel": 1,
    "PhotometricInterpretation": "MONOCHROME2",
    "BitsAllocated": 16,
    "BitsStored": 16,
    "HighBit": 15,
    "PixelRepresentation": 0,
}


def is_prediction(dataset: Dataset) -> bool:
    return _is_marked(dataset, MARK)


def is_recalculation(dataset: Dataset) -> bool:
    return _is_marked(dataset, RECALCULATED_MARK)


def _is_marked(dataset: Dataset, mark: str) -> bool:
    return any(mark in text(dataset, keyword) for keyword in ("DoseComment", "SeriesDescription"))


def read_dose(data: bytes, position: str, fraction_groups: int | None = None) -> Dose:
    """The whole course's dose on its own grid, laid as the patient lies in ``position``.

    ``fraction_groups`` is the number that the dose's plan has, if that plan is at hand.
    """
    with open_dicom(data) as dataset:
        _check_kind(dataset)
        _check_whole_course(dataset, fraction_groups)
        return dose_volume(dataset, position)


def dose_volume(dataset: Dataset, position: str) -> Dose:
    """A planning system's dose, whatever it is summed over. Call it inside ``open_dicom``."""
    _check_kind(dataset)
    frames, own, onward = axial_image(dataset, position, "dose grid")
    offsets_mm = np.array(dataset.GridFrameOffsetVector, float).ravel()
    scaling = float(dataset.DoseGridScaling)
    if len(frames) < 2 or len(offsets_mm) != len(frames):
        raise InputError("the dose is not a volume with a position for each of its planes")
    # Offsets count from the first plane, unless they start at its z and so are coordinates.
    if abs(offsets_mm[0]) > SAME_MM:
        if not abs(offsets_mm[0] - float(dataset.ImagePositionPatient[2])) <= SAME_MM:
            raise InputError("the dose's planes start neither at 0 nor at its first plane's position")
        planes_mm = offsets_mm * signs_of(position)[0]
    else:
        planes_mm = own.origin_mm[0] + onward * offsets_mm
    if planes_mm[0] > planes_mm[-1]:
        frames, planes_mm = frames[::-1], planes_mm[::-1]
    if not ((np.diff(planes_mm) > 0).all() and (abs(planes_mm) < 1e5).all()):
        raise InputError("the dose's planes are out of order")
    if not (scaling > 0 and frames.min() >= 0 and 0 < float(frames.max()) * scaling <= 1.5 * MAX_DOSE_GY):
        raise InputError(f"the dose is empty, negative or above {1.5 * MAX_DOSE_GY:g} Gy")

    dose_gy, step_mm = evenly_spaced(
        [(frame * scaling).astype(np.float32) for frame in frames], planes_mm, "dose grid"
    )
    if step_mm < SAME_MM:
        raise InputError("the dose's planes lie in the same place")
    spacing_mm, origin_mm = vector([step_mm, *own.spacing_mm[1:]]), vector([planes_mm[0], *own.origin_mm[1:]])
    return Dose(dose_gy, Grid(dose_gy.shape, spacing_mm, origin_mm))


def _check_kind(dataset: Dataset) -> None:
    if is_prediction(dataset):
        raise InputError("it is a predicted dose, not a planning system's")
    if is_recalculation(dataset):
        raise InputError("it is this platform's recalculated dose, not a planning system's")
    if (units := text(dataset, "DoseUnits").upper()[:16]) != "GY":
        raise InputError(f"the dose's unit is {units or 'missing'}, not Gy")
    if (kind := text(dataset, "DoseType").upper()[:16]) != "PHYSICAL":
        raise InputError(f"the dose's type is {kind or 'missing'}, not PHYSICAL")
    if "PixelData" not in dataset:
        raise InputError("the RT Dose holds no dose grid")


def _check_whole_course(dataset: Dataset, fraction_groups: int | None) -> None:
    summed = text(dataset, "DoseSummationType").upper()[:16]
    if summed not in ("PLAN", "MULTI_PLAN", "FRACTION"):
        raise InputError(f"the dose is summed by {summed or 'nothing'}; export the whole plan's dose")
    if summed != "FRACTION":  # which is DICOM's word for all the fractions of one fraction group
        return
    numbers = [
        int(group.get("ReferencedFractionGroupNumber") or 1)
        for plan in dataset.get("ReferencedRTPlanSequence") or []
        for group in plan.get("ReferencedFractionGroupSequence") or []
    ]
    if (fraction_groups or max(numbers, default=1)) > 1:
        raise InputError(
            "the dose is that of one of its plan's fraction groups; export the whole plan's dose"
        )


def item(**elements: object) -> Dataset:
    """A DICOM dataset with these elements, by keyword."""
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def decimals(values: "np.typing.ArrayLike") -> list[str]:
    """Numbers as DICOM decimal strings, which hold at most 16 characters."""
    return [f"{value:.9g}" for value in np.ravel(values).tolist()]


def file_bytes(dataset: Dataset) -> bytes:
    """Write a dataset as an explicit little-endian DICOM file."""
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=ExplicitVRLittleEndian))
    dataset.is_little_endian, dataset.is_implicit_VR = True, False
    dataset.save_as(stream := io.BytesIO(), write_like_original=False)
    return stream.getvalue()


def dose_dataset(dose_gy: np.ndarray, grid: Grid, position: str, identity: Mapping[str, str]) -> Dataset:
    """An RT Dose in the patient's own coordinates, from a dose laid as they lie on the couch."""
    dose_gy, grid = turned(dose_gy, grid, position)
    scaling = float(f"{max(float(dose_gy.max()), 1e-3) / 65000:.6g}")
    made_up = {"StudyInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid()}
    return item(
        **{keyword: identity.get(keyword) or made_up.get(keyword, "") for keyword in IDENTITY_KEYWORDS},
        SOPClassUID=RTDoseStorage,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=generate_uid(),
        Modality="RTDOSE",
        **dict.fromkeys(("ReferringPhysicianName", "OperatorsName", "PositionReferenceIndicator"), ""),
        Manufacturer="qaplatform",
        SeriesNumber=None,
        InstanceNumber=1,
        SliceThickness=None,
        ImagePositionPatient=decimals(grid.origin_mm[::-1]),
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        PixelSpacing=decimals(grid.spacing_mm[1:]),
        GridFrameOffsetVector=decimals(np.arange(grid.shape[0]) * grid.spacing_mm[0]),
        FrameIncrementPointer=Tag("GridFrameOffsetVector"),
        NumberOfFrames=grid.shape[0],
        Rows=grid.shape[1],
        Columns=grid.shape[2],
        **GREY_16_BIT,
        DoseUnits="GY",
        DoseType="PHYSICAL",
        DoseSummationType="PLAN",
        DoseGridScaling=decimals(scaling)[0],
        # A plan's dose must name a plan. It names none that exists, so no system files it under a real one.
        ReferencedRTPlanSequence=[
            item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID=generate_uid())
        ],
        PixelData=np.rint(dose_gy / scaling).astype("<u2").tobytes(),
    )


def write_prediction(
    dose_gy: np.ndarray,
    grid: Grid,
    position: str,
    identity: Mapping[str, str],
    *,
    fields: Geometry,
    model: str,
    beams: Sequence[str] = (),
    scale: float = 1.0,
) -> bytes:
    """An RT Dose in the CT's study and frame of reference, marked wherever a viewer may look."""
    scaled = "Not scaled" if scale == 1 else f"Scaled by {scale:.4f}"
    made_with = "; beam ".join([model, *beams])
    comment = f"Model: {made_with}. {scaled}. Fields: {describe(fields, position)}."
    dataset = dose_dataset(dose_gy, grid, position, identity)
    return _marked(dataset, MARK, "PREDICTION", "Dose prediction", comment)


def write_recalculation(dose: Dose, position: str, identity: Mapping[str, str], comment: str) -> bytes:
    """An RT Dose of a recalculated course, marked so that it cannot pass for the planning system's."""
    dataset = dose_dataset(dose.gy, dose.grid, position, identity)
    return _marked(dataset, RECALCULATED_MARK, "RECALCULATION", "Dose check", comment)


def _marked(dataset: Dataset, mark: str, image_type: str, maker: str, comment: str) -> bytes:
    now = datetime.now(UTC).astimezone()
    dataset.ContentDate, dataset.ContentTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    dataset.ImageType = ["DERIVED", "SECONDARY", image_type]
    dataset.DoseComment = dataset.SeriesDescription = mark
    dataset.ManufacturerModelName = maker
    dataset.ImageComments = f"{mark}. {comment}"[:10_000]
    return file_bytes(dataset)
