"""DICOM RT Images that hold a predicted or a measured portal dose."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from ml_engine.errors import InputError

RT_IMAGE = "1.2.840.10008.5.1.4.1.1.481.1"
MAX_IMAGE_BYTES = 64 * 2**20
MAX_SIDE_PIXELS = 4096
NO_DOSE_UNITS = ("", "US", "UNSPECIFIED")


@dataclass(frozen=True)
class PortalImage:
    """Positions are IEC gantry (x, y), projected to the isocentre's plane."""

    values: np.ndarray
    unit: str  # "" when the file names none
    first_pixel_mm: np.ndarray
    steps_mm: np.ndarray  # 2 × 2: its columns are the steps to the next row and to the next column
    source_distance_mm: float
    kind: str  # "measured", "predicted", or "" when the file does not say
    patient_identifier: str
    plan_uid: str
    beam_number: int | None
    label: str
    taken_at: datetime | None  # the linac's own time


def parse_rt_image(data: bytes) -> PortalImage:
    from ml_engine.formats.dicom import open_dicom
    from ml_engine.formats.pixels import is_lossy, read_frames

    with open_dicom(data, max_bytes=MAX_IMAGE_BYTES) as image:
        if image.get("SOPClassUID") != RT_IMAGE:
            raise InputError("not a DICOM RT Image")
        if not 2 <= min(image.Rows, image.Columns) <= max(image.Rows, image.Columns) <= MAX_SIDE_PIXELS:
            raise InputError(f"the image must have 2 to {MAX_SIDE_PIXELS} pixels a side")
        if int(image.get("NumberOfFrames") or 1) != 1 or image.SamplesPerPixel != 1:
            raise InputError("the image has several frames or colours; export the integrated dose image")
        if is_lossy(image):
            raise InputError("the image was compressed with loss; export it uncompressed or lossless")
        # Varian's slope is negative, so stored values without it are the dose upside down.
        slope, intercept = (
            _numbers(image, *tag)[0] for tag in (("RescaleSlope", [1]), ("RescaleIntercept", [0]))
        )
        values = read_frames(image, "image")[0] * slope + intercept
        if not np.isfinite(values).all():
            raise InputError("the image's dose scale is not a usable number")
        plans = image.get("ReferencedRTPlanSequence") or [{}]
        beam_number = image.get("ReferencedBeamNumber")
        return PortalImage(
            values,
            _unit(image),
            *_geometry(image),
            kind=image_kind(image),
            patient_identifier=_text(image, "PatientID"),
            plan_uid=_text(plans[0], "ReferencedSOPInstanceUID"),
            beam_number=int(np.int32(beam_number)) if beam_number not in (None, "") else None,
            label=_text(image, "RTImageLabel"),
            taken_at=time_taken(image),
        )


def _unit(image: Any) -> str:
    return str(image.get("RescaleType") or "").upper()


def image_kind(image: Any) -> str:
    words = " ".join(np.atleast_1d(image.get("ImageType") or "")).upper()
    if any(word in words for word in ("CALCULATED", "PREDICTED", "DRR", "FLUENCE")):
        return "predicted"
    # ACQUIRED_DOSE is Varian's word. In the standard's own, a calculated image is DERIVED and never acquired.
    was_acquired = "PORTAL" in words and ("ORIGINAL" in words or image.get("AcquisitionDate"))
    return "measured" if "ACQUIRED" in words or (was_acquired and _unit(image) not in NO_DOSE_UNITS) else ""


def _text(dataset: Any, keyword: str) -> str:
    return str(dataset.get(keyword) or "").replace("\0", "").strip()[:64]


def _numbers(image: Any, keyword: str, default: Any = None) -> np.ndarray:
    value = image.get(keyword)
    if value is None or value == "":
        if default is None:
            raise InputError(f"the image has no {keyword}, so its scale at the isocentre is unknown")
        value = default
    numbers = np.atleast_1d(np.array(value, dtype=np.float64))
    if not np.isfinite(numbers).all():
        raise InputError(f"the image's {keyword} is not a number")
    return numbers


def _geometry(image: Any) -> tuple[np.ndarray, np.ndarray, float]:
    row_mm, column_mm = _numbers(image, "ImagePlanePixelSpacing")
    (sid_mm,), (sad_mm,) = _numbers(image, "RTImageSID"), _numbers(image, "RadiationMachineSAD")
    if not (0.05 <= min(row_mm, column_mm) <= max(row_mm, column_mm) <= 10):
        raise InputError("the image's pixels are not between 0.05 and 10 mm")
    if not 500 <= min(sid_mm, sad_mm) <= max(sid_mm, sad_mm) <= 2500:
        raise InputError("the image's source distances are not between 500 and 2500 mm")
    # Without an orientation the standard has rows along +x and columns along −y of the receptor.
    along, down = _numbers(image, "RTImageOrientation", [1, 0, 0, 0, -1, 0]).reshape(2, 3)[:, :2]
    axes = np.stack([down, along], axis=1)
    if not np.allclose(axes.T @ axes, np.eye(2), atol=1e-3):
        raise InputError("the image is not at right angles to the beam")
    steps = axes * (row_mm, column_mm)
    first = _numbers(image, "RTImagePosition", -steps @ (image.Rows - 1, image.Columns - 1) / 2)
    (angle,) = np.radians(_numbers(image, "XRayImageReceptorAngle", [0]))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    first = turn @ first + _numbers(image, "XRayImageReceptorTranslation", [0, 0])[:2]
    return first * sad_mm / sid_mm, turn @ steps * sad_mm / sid_mm, float(sid_mm)


def time_taken(image: Any) -> datetime | None:
    for event in ("Acquisition", "Content"):
        if day := _text(image, f"{event}Date"):
            return datetime.fromisoformat(f"{day}T{_text(image, f'{event}Time') or '00'}")
    return None
