"""Portal dosimetry: a measured image against its prediction, in absolute dose and without alignment."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from ml_engine.criteria import STANDARD, TG218
from ml_engine.errors import InputError
from ml_engine.formats.rtimage import PortalImage
from ml_engine.identifiers import name_key
from ml_engine.progress import Progress, silent

MAPS_VERSION = 1
MIN_COVERED_PERCENT = 95.0
_MARGIN_MM = 10.0
_FINEST_MM = 0.2
_SAME_DISTANCE = 0.005  # by the inverse square, 1% of dose
_SAME_DOSE = 2e-4  # of the maximum: above the rounding of a 14-bit export, and far below an imager's noise


@dataclass(frozen=True)
class PortalMaps:
    """A portal comparison's maps, on one grid in the isocentre's plane: rows along +y, columns along +x."""

    x_mm: np.ndarray
    y_mm: np.ndarray
    predicted: np.ndarray  # percent of its own maximum
    measured: np.ndarray  # percent of the predicted maximum
    gamma: np.ndarray  # a map for each of STANDARD
    pass_rates: np.ndarray  # likewise
    covered_percent: np.ndarray  # one number: the predicted field that lay on the imager

    def to_bytes(self) -> bytes:
        arrays = {name: np.array(value, order="C") for name, value in vars(self).items()}
        return safetensors.numpy.save({"version": np.array(MAPS_VERSION), **arrays})

    @classmethod
    def from_bytes(cls, data: bytes) -> "PortalMaps":
        arrays = safetensors.numpy.load(data)
        if arrays.pop("version") != MAPS_VERSION:
            raise InputError("these maps need a later release of the platform")
        return cls(**arrays)


def same_image(one: PortalImage, other: PortalImage) -> bool:
    """Whether two files hold one image. Exporting it again gives it a new UID, and may scale its pixels anew."""
    names = [
        (image.kind, image.unit, name_key(image.patient_identifier), image.plan_uid, image.beam_number)
        for image in (one, other)
    ]
    return (
        names[0] == names[1]
        and one.values.shape == other.values.shape
        and np.allclose(one.first_pixel_mm, other.first_pixel_mm, atol=0.01)
        and np.allclose(one.steps_mm, other.steps_mm, atol=1e-4)
        and abs(one.source_distance_mm - other.source_distance_mm) < 0.1
        and np.abs(one.values - other.values).max() <= _SAME_DOSE * np.abs(one.values).max()
    )


def check_pair(predicted: PortalImage, measured: PortalImage) -> None:
    """Refuse a pair whose passing rate would mean nothing."""
    if np.array_equal(predicted.values, measured.values):
        raise InputError("the two files hold the same image")
    if predicted.kind == "measured":
        raise InputError("the file given as predicted is a measured image")
    if measured.kind == "predicted":
        raise InputError("the file given as measured is a predicted image")
    for what, one, other in (
        ("patients", name_key(predicted.patient_identifier), name_key(measured.patient_identifier)),
        ("plans", predicted.plan_uid, measured.plan_uid),
        ("beams", predicted.beam_number, measured.beam_number),
    ):
        if one != other and not {one, other} & {"", None}:
            raise InputError(f"the two images belong to different {what}")
    if predicted.unit != measured.unit:
        units = " and ".join(image.unit or "none" for image in (predicted, measured))
        raise InputError(f"the images have different dose units ({units}); is one not calibrated?")
    if abs(measured.source_distance_mm / predicted.source_distance_mm - 1) > _SAME_DISTANCE:
        raise InputError(
            f"the image was predicted at {predicted.source_distance_mm:.0f} mm from the source and measured at "
            f"{measured.source_distance_mm:.0f} mm, so their doses differ"
        )
    if not predicted.values.max() > 0:
        raise InputError("the predicted image holds no dose")


def compare(predicted: PortalImage, measured: PortalImage, progress: Progress = silent) -> PortalMaps:
    """Take gamma at the standard criteria. The prediction sets the maximum, the cut-off and the pixels judged."""
    from ml_engine.gamma import gamma

    check_pair(predicted, measured)
    x_mm, y_mm, pixel_mm = _grid(predicted, measured)
    reference, is_predicted = _sample(predicted, x_mm, y_mm)
    reference *= is_predicted
    evaluated, on_imager = _sample(measured, x_mm, y_mm)
    peak = reference.max()
    if not peak > 0:
        raise InputError("the predicted image holds no dose within 300 mm of the beam's axis")
    covered = 100 * on_imager[reference >= peak * TG218.cutoff_percent / 100].mean()
    if covered < MIN_COVERED_PERCENT:
        raise InputError(f"the measured image covers only {covered:.0f}% of the predicted field")
    results = []
    for done, criteria in enumerate(STANDARD):
        progress(done / len(STANDARD), f"gamma at {criteria.label}")
        results.append(gamma(reference, evaluated, pixel_mm, **vars(criteria), mask=on_imager))
    return PortalMaps(
        x_mm,
        y_mm,
        (100 * reference / peak).astype(np.float32),
        np.where(on_imager, 100 * evaluated / peak, np.nan).astype(np.float32),
        np.array([result.map for result in results]),
        np.array([result.pass_rate for result in results]),
        np.array(covered),
    )


def _grid(predicted: PortalImage, measured: PortalImage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The prediction's own pixels, over wherever either image has dose, so that stray dose shows too."""
    floor = predicted.values.max() * TG218.cutoff_percent / 100
    lit = [
        image.first_pixel_mm + np.argwhere(image.values >= floor) @ image.steps_mm.T
        for image in (predicted, measured)
    ]
    points = np.clip(np.concatenate(lit), -300, 300)
    pixel_mm = np.maximum(np.linalg.norm(predicted.steps_mm, axis=1), _FINEST_MM)
    first = np.floor((points.min(axis=0) - _MARGIN_MM - predicted.first_pixel_mm) / pixel_mm)
    counts = np.ceil((np.ptp(points, axis=0) + 2 * _MARGIN_MM) / pixel_mm) + 1
    x_mm, y_mm = (
        predicted.first_pixel_mm[n] + (first[n] + np.arange(counts[n])) * pixel_mm[n] for n in (0, 1)
    )
    return x_mm, y_mm, pixel_mm[::-1]


def _sample(image: PortalImage, x_mm: np.ndarray, y_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image on the grid, and where the grid lies on it."""
    from scipy.ndimage import map_coordinates

    offsets = np.stack(np.meshgrid(x_mm, y_mm), axis=-1) - image.first_pixel_mm
    indices = offsets @ np.linalg.inv(image.steps_mm).T
    inside = ((indices >= -0.5) & (indices <= np.subtract(image.values.shape, 0.5))).all(axis=-1)
    # Edge values carry on outwards: a drop to zero there would offer gamma a match for any dose.
    values = map_coordinates(image.values, np.moveaxis(indices, -1, 0), order=1, mode="nearest")
    return values, inside
