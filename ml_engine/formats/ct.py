"""A DICOM CT series as one regular volume, laid as the patient lies."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.errors import InputError
from ml_engine.formats.dicom import open_dicom, text
from ml_engine.formats.pixels import is_lossy, read_frames
from ml_engine.patient.anatomy import MAX_EXTENT_MM, SPACING_RANGE_MM, Scanner
from ml_engine.patient.grid import SAME_MM, Grid, vector
from ml_engine.patient.positions import signs_of

MAX_SLICE_PIXELS = 2048 * 2048
MAX_CT_VOXELS = 150_000_000
MAX_TILT = 1e-3  # the sine: half a millimetre across a whole slice
# A larger CT is averaged in plane. Dose is computed on a 5 mm grid, so finer pixels only cost memory.
FINE_VOXELS = 16_000_000
COARSE_PIXEL_MM = 2.4  # as nearly as a whole number of pixels comes
IDENTITY_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "FrameOfReferenceUID"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
)


@dataclass(frozen=True, eq=False)
class CT:
    hu: np.ndarray
    grid: Grid
    scanned: Grid  # the same, before any averaging in plane
    slices_mm: np.ndarray  # where the scanned slices lie, ascending
    position: str
    identity: dict[str, str]
    notes: tuple[str, ...]
    scanner: Scanner


def read_scanner(data: bytes) -> Scanner:
    """The scanner that a CT slice names."""
    with open_dicom(data, pixels=False) as dataset:
        return _scanner(dataset)


def _scanner(dataset: Dataset) -> Scanner:
    names = [text(dataset, key) for key in ("Manufacturer", "ManufacturerModelName", "StationName")]
    kvp = None
    with suppress(TypeError, ValueError):  # it is optional, and no reason to refuse a CT
        kvp = float(dataset.get("KVP"))
    serial = text(dataset, "DeviceSerialNumber")
    return Scanner(names[0], names[1], names[2], serial, kvp if kvp and 0 < kvp < 10_000 else None)


def axial_image(dataset: Dataset, position: str, what: str) -> tuple[np.ndarray, Grid, int]:
    """An image's frames with rows and columns ascending on the couch, the first frame's grid, and the
    direction along z in which its frames are counted. Call it inside ``open_dicom``."""
    signs = signs_of(position)
    along_row, along_column = np.array(dataset.ImageOrientationPatient, float).reshape(2, 3)
    if not max(abs(along_row[1:]).max(), abs(along_column[::2]).max()) <= MAX_TILT:
        raise InputError(f"the {what} is tilted, turned or not axial")
    if not np.allclose(np.abs([along_row[0], along_column[1]]), 1, atol=0.01):
        raise InputError(f"the {what} has an impossible orientation")
    shape = (int(dataset.get("NumberOfFrames") or 1), int(dataset.Rows), int(dataset.Columns))
    if (
        shape[1] * shape[2] > MAX_SLICE_PIXELS
        or math.prod(shape) > MAX_CT_VOXELS
        or dataset.SamplesPerPixel != 1
    ):
        raise InputError(f"the {what} is too large, or in colour")
    first_mm = np.array(dataset.ImagePositionPatient, float)[::-1] * signs
    pixel_mm = np.array(dataset.PixelSpacing, float)
    if not (abs(first_mm).max() < 1e5 and (pixel_mm >= 0.05).all() and (pixel_mm <= 20).all()):
        raise InputError(f"the {what} has an impossible position or pixel size")
    frames = read_frames(dataset, what)

    steps = np.sign([along_column[1], along_row[0]]) * signs[1:]
    for axis in (np.flatnonzero(steps < 0) + 1).tolist():
        frames = np.flip(frames, axis)
        first_mm[axis] -= (shape[axis] - 1) * pixel_mm[axis - 1]
    onward = int(np.sign(along_row[0] * along_column[1]) * signs[0])
    return frames, Grid(shape, vector([1, *pixel_mm]), vector(first_mm)), onward


def read_ct(files: Iterable[bytes], count: int) -> CT:
    """Stack ``count`` slice files into a volume. They are read one at a time, and may come in any order."""
    planes: list[np.ndarray] = []
    places_mm, lossy = [], False
    for data in files:
        with open_dicom(data) as dataset:
            if int(dataset.get("NumberOfFrames") or 1) > 1:
                raise InputError("the CT is an enhanced multi-frame file; export it as single slices")
            lying = text(dataset, "PatientPosition").upper()[:16]
            frames, here, _ = axial_image(dataset, lying, "CT")
            if not planes:
                first, position, factor = here, lying, _averaging(here, count)
                identity = {keyword: text(dataset, keyword) for keyword in IDENTITY_KEYWORDS}
                scanner = _scanner(dataset)
            shift_mm = np.subtract(here.origin_mm, first.origin_mm)[1:]
            alike = here.shape == first.shape and np.allclose(here.spacing_mm, first.spacing_mm, atol=1e-4)
            if not alike or lying != position or abs(shift_mm).max() > 2 * SAME_MM:
                raise InputError("the CT's slices differ in size, centre or patient position")
            planes.append(_averaged(_hounsfield(frames[0], dataset), factor))
            places_mm.append(here.origin_mm[0])
            lossy |= is_lossy(dataset)

    order = np.argsort(places_mm)
    slices_mm = np.array(places_mm)[order]
    hu, step_mm, notes = _stacked([planes[index] for index in order], slices_mm)
    spacing_mm, origin_mm = np.array([step_mm, *first.spacing_mm[1:]]), (slices_mm[0], *first.origin_mm[1:])
    scanned = Grid((len(hu), *first.shape[1:]), vector(spacing_mm), vector(origin_mm))
    factors = np.array([1, factor, factor])
    grid = Grid(hu.shape, vector(spacing_mm * factors), vector(origin_mm + spacing_mm * (factors - 1) / 2))
    if factor > 1:
        notes += (f"The CT's pixels were averaged {factor} × {factor}, to {grid.spacing_mm[2]:.2f} mm.",)
    if lossy:
        notes += ("The CT was compressed with loss, so its Hounsfield units are not exactly the scanner's.",)
    return CT(hu, grid, scanned, slices_mm, position, identity, notes, scanner)


def _averaging(plane: Grid, count: int) -> int:
    voxels = count * math.prod(plane.shape)
    factor = max(round(COARSE_PIXEL_MM / max(plane.spacing_mm[1:])), 1) if voxels > FINE_VOXELS else 1
    if voxels / factor**2 > MAX_CT_VOXELS:
        raise InputError("the CT is too large")
    return factor


def _hounsfield(pixels: np.ndarray, dataset: Dataset) -> np.ndarray:
    if any(dataset.get(keyword) in (None, "") for keyword in ("RescaleSlope", "RescaleIntercept")):
        raise InputError("the CT does not say how its pixels become Hounsfield units")
    if (kind := text(dataset, "RescaleType").upper()[:16]) not in ("", "HU", "US"):
        raise InputError(f"the CT's values are {kind}, not Hounsfield units")
    slope, intercept = float(dataset.RescaleSlope), float(dataset.RescaleIntercept)
    if not (0 < slope < 1e4 and abs(intercept) < 1e6):
        raise InputError("the CT has an impossible rescale slope or intercept")
    # Scanners fill the corners outside their circle with values far below air's.
    return (pixels.astype(np.float32) * slope + intercept).clip(-1024, 2**15 - 1)


def _averaged(plane: np.ndarray, factor: int) -> np.ndarray:
    if factor > 1:
        plane = np.pad(plane, [(0, -size % factor) for size in plane.shape], mode="edge")
        rows = np.add.reduce([plane[start::factor] for start in range(factor)])
        plane = np.add.reduce([rows[:, start::factor] for start in range(factor)]) / factor**2
    return np.rint(plane).astype(np.int16)


def _stacked(planes: list[np.ndarray], at_mm: np.ndarray) -> tuple[np.ndarray, float, tuple[str, ...]]:
    gaps_mm = np.diff(at_mm)
    thinnest_mm, thickest_mm = SPACING_RANGE_MM
    if not gaps_mm.size or at_mm[-1] - at_mm[0] > MAX_EXTENT_MM:
        raise InputError(f"the CT must have at least two slices, over at most {MAX_EXTENT_MM:g} mm")
    if gaps_mm.min() < thinnest_mm:
        raise InputError("two of the CT's slices lie in the same place, as in a series of several phases")
    if gaps_mm.max() > thickest_mm + SAME_MM:
        raise InputError(f"the CT has a gap of {gaps_mm.max():.1f} mm between slices: some are missing")
    hu, step_mm = evenly_spaced(planes, at_mm, "CT")
    if _is_even(at_mm):
        return hu, step_mm, ()
    spread = f"{gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm"
    return hu, step_mm, (f"The CT's slices are {spread} apart, and were interpolated to {step_mm:g} mm.",)


def _is_even(at_mm: np.ndarray) -> bool:
    return bool(abs(np.linspace(at_mm[0], at_mm[-1], len(at_mm)) - at_mm).max() <= 2 * SAME_MM)


def evenly_spaced(planes: list[np.ndarray], at_mm: np.ndarray, what: str) -> tuple[np.ndarray, float]:
    """A volume and its step along z. Uneven planes are interpolated to their thinnest gap, or to 1 mm."""
    if _is_even(at_mm):
        return np.stack(planes), round(float(np.diff(at_mm).mean()), 6)
    step_mm = max(round(float(np.diff(at_mm).min()), 2), 1.0)
    if np.ptp(at_mm) / step_mm * planes[0].size > MAX_CT_VOXELS:
        raise InputError(f"the {what} is too large")
    even_mm = np.arange(at_mm[0], at_mm[-1] + step_mm / 2, step_mm)
    volume = np.empty((len(even_mm), *planes[0].shape), planes[0].dtype)
    for plane, index in zip(volume, np.interp(even_mm, at_mm, np.arange(len(at_mm))), strict=True):
        between = planes[int(index)] * (1 - index % 1) + planes[math.ceil(index)] * (index % 1)
        plane[:] = between if volume.dtype.kind == "f" else np.rint(between)
    return volume, step_mm
