"""What an RT Image's header says of its linac and its beam."""

import re
from contextlib import suppress

from pydicom.dataset import Dataset

from ml_engine.errors import InputError
from ml_engine.formats.dicom import open_dicom, optional_number, text
from ml_engine.formats.rtimage import MAX_IMAGE_BYTES, RT_IMAGE, image_kind, time_taken
from ml_engine.machine_tests.results import Angles, ImageHeader

_KILOVOLTS = (30, 200)  # a treatment beam is stated as 6000, or by some as 6
_ENERGY = re.compile(r"(\d{1,2}(?:\.\d)?)\s*x?[-\s]*(FFF)?\s*\[MV\]", re.IGNORECASE)


def may_be_test(data: bytes) -> bool:
    try:
        return not read_header(data).ruled_out
    except InputError:
        return False


def read_header(data: bytes) -> ImageHeader:
    with open_dicom(data, max_bytes=MAX_IMAGE_BYTES, pixels=False) as image:
        if image.get("SOPClassUID") != RT_IMAGE:
            raise InputError("not a DICOM RT Image")
        exposure = (image.get("ExposureSequence") or [Dataset()])[0]
        plan = (image.get("ReferencedRTPlanSequence") or [Dataset()])[0]
        kind = image_kind(image)
        kilovolts = optional_number(exposure, "KVP") or optional_number(image, "KVP") or 0
        ruled_out = "It is a calculated image." if kind == "predicted" else ""
        if _KILOVOLTS[0] <= kilovolts <= _KILOVOLTS[1]:
            ruled_out = "It is a kV image."
        beam_number = optional_number(image, "ReferencedBeamNumber", below=2**31)
        return ImageHeader(
            uid=text(image, "SOPInstanceUID"),
            label=text(image, "RTImageLabel"),
            taken_at=_taken_at(image),
            machine_name=text(image, "RadiationMachineName"),
            station_name=text(image, "StationName"),
            serial_number=text(image, "DeviceSerialNumber"),
            manufacturer=text(image, "Manufacturer"),
            patient_identifier=text(image, "PatientID"),
            plan_uid=text(plan, "ReferencedSOPInstanceUID"),
            beam_number=None if beam_number is None else int(beam_number),
            angles=Angles(
                gantry_deg=_angle("GantryAngle", image, exposure),
                collimator_deg=_angle("BeamLimitingDeviceAngle", image, exposure),
                couch_deg=_angle("PatientSupportAngle", image, exposure),
            ),
            energy=_energy(text(image, "RTImageDescription"), kilovolts),
            source_distance_mm=optional_number(image, "RTImageSID"),
            y_jaws_mm=_y_jaws_mm(exposure),
            states_position=bool(image.get("XRayImageReceptorTranslation")),
            is_dose=kind == "measured",
            ruled_out=ruled_out,
        )


def _angle(keyword: str, *datasets: Dataset) -> float | None:
    stated = (optional_number(dataset, keyword) for dataset in datasets)
    return next((round(angle, 1) % 360 for angle in stated if angle is not None), None)


def _taken_at(image: Dataset) -> str:
    taken_at = time_taken(image)
    return taken_at.replace(tzinfo=None).isoformat() if taken_at else ""


def _energy(description: str, kilovolts: float) -> str:
    if found := _ENERGY.search(description):
        return f"{found[1]}{'FFF' if found[2] else 'X'}"
    return f"{kilovolts / 1000:g}X" if kilovolts >= 1000 else ""


def _y_jaws_mm(exposure: Dataset) -> tuple[float, float] | None:
    for device in exposure.get("BeamLimitingDeviceSequence") or []:
        if device.get("RTBeamLimitingDeviceType") in ("Y", "ASYMY"):
            with suppress(TypeError, ValueError):
                low_mm, high_mm = map(float, device.get("LeafJawPositions"))
                if -1000 < low_mm < high_mm < 1000:
                    return round(low_mm, 1), round(high_mm, 1)
    return None
