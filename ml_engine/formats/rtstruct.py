"""DICOM RT Structure Sets, filled in on a CT's grid."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.errors import InputError
from ml_engine.formats.ct import CT, read_ct, read_scanner
from ml_engine.formats.dicom import open_dicom, text
from ml_engine.patient.anatomy import Anatomy, Region, unused_name
from ml_engine.patient.calibration import MAX_DENSITY, electron_density
from ml_engine.patient.contours import Contours
from ml_engine.patient.grid import SAME_MM, bounding_box
from ml_engine.patient.positions import signs_of
from ml_engine.progress import Progress, silent

MAX_STRUCTURE_SET_BYTES = 256 * 2**20
MAX_REGIONS = 300
MAX_MASK_VOXELS = 10**9  # all regions together
MAX_SKIPPED_MM = 10.0
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")
_WITHOUT_AREA = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")

Planes = dict[float, list[np.ndarray]]  # by z: polygons, each a row of (y, x) per corner


class _LeftOut(Exception):
    """Why one structure cannot be used. The others still can."""


def read_anatomy(
    structure_set: bytes, slices: Iterable[bytes], count: int, progress: Progress = silent
) -> tuple[Anatomy, CT]:
    """Read ``count`` CT slices, and fill the structure set's contours on them."""
    progress(0, "reading the CT")
    ct = read_ct(slices, count)
    progress(0.5, "filling the contours")
    regions, notes = read_regions(structure_set, ct)
    return Anatomy(ct.hu, ct.grid, regions, ct.position, ct.identity, ct.notes + notes, ct.scanner), ct


def with_densities(anatomy: Anatomy, structure_set: bytes, ct_slice: bytes) -> Anatomy:
    """An anatomy that was stored without its scanner and density overrides, with both from its own files."""
    with open_dicom(structure_set, max_bytes=MAX_STRUCTURE_SET_BYTES) as dataset:
        densities = _densities(dataset)
    regions = tuple(replace(each, density=densities.get(each.number)) for each in anatomy.regions)
    return replace(anatomy, regions=regions, scanner=read_scanner(ct_slice))


def _densities(dataset: Dataset) -> dict[int | None, float]:
    """The relative electron density that each overridden structure is given, by its number."""
    densities: dict[int | None, float] = {}
    for item in dataset.get("RTROIObservationsSequence") or []:
        stated = {}
        for one in item.get("ROIPhysicalPropertiesSequence") or []:
            with suppress(TypeError, ValueError):  # some systems list a property and leave it empty
                if 0 <= (value := float(one.get("ROIPhysicalPropertyValue"))) <= 2 * MAX_DENSITY:
                    stated[text(one, "ROIPhysicalProperty").upper()] = value
        if "REL_ELEC_DENSITY" in stated:
            densities[int(item.ReferencedROINumber)] = stated["REL_ELEC_DENSITY"]
        elif "REL_MASS_DENSITY" in stated:
            densities[int(item.ReferencedROINumber)] = electron_density(stated["REL_MASS_DENSITY"])
    return densities


def read_regions(data: bytes, ct: CT) -> tuple[tuple[Region, ...], tuple[str, ...]]:
    """The regions that enclose a volume, and a note on each that was left out or cut short."""
    regions: list[Region] = []
    notes = []
    with open_dicom(data, max_bytes=MAX_STRUCTURE_SET_BYTES) as dataset:
        described = dataset.get("StructureSetROISequence") or []
        if len(described) > MAX_REGIONS:
            raise InputError(f"the structure set has more than {MAX_REGIONS} structures")
        if len({int(item.ROINumber) for item in described}) < len(described):
            raise InputError("two structures have the same number")
        observed = dataset.get("RTROIObservationsSequence") or []
        kinds = {int(item.ReferencedROINumber): text(item, "RTROIInterpretedType") for item in observed}
        densities = _densities(dataset)
        contours: dict[int, list[Dataset]] = defaultdict(list)
        for item in dataset.get("ROIContourSequence") or []:
            contours[int(item.ReferencedROINumber)] += item.get("ContourSequence") or []

        for item in described:
            number = int(item.ROINumber)
            name = unused_name(text(item, "ROIName") or f"Structure {number}", regions)
            try:
                frame_uid = text(item, "ReferencedFrameOfReferenceUID")
                if frame_uid and frame_uid != ct.identity["FrameOfReferenceUID"]:
                    raise _LeftOut("it was drawn in another frame of reference")
                region = _region(name, _planes(contours[number], name, ct), ct)
            except _LeftOut as cause:
                notes.append(f"{name} was left out: {cause}.")
                continue
            kind = kinds.get(number, "").upper()[:32]
            regions.append(replace(region, kind=kind, number=number, density=densities.get(number)))
            if region.cut_off:
                notes.append(f"{name} reaches past the CT, and is cut off there.")
            if any(_kind(contour).startswith("OPEN") for contour in contours[number]):
                notes.append(f"{name} has open contours, which enclose nothing and are not part of it.")
            if sum(each.inside.size for each in regions) > MAX_MASK_VOXELS:
                raise InputError("the structures are too many and too large")
    if not regions:
        first_cause = f" ({notes[0].rstrip('.')})" if notes else ""
        raise InputError(f"the structure set has no closed axial contour inside the CT{first_cause}")
    return tuple(regions), tuple(notes)


def _kind(contour: Dataset) -> str:
    return text(contour, "ContourGeometricType").upper()[:32]


def _planes(contours: list[Dataset], name: str, ct: CT) -> Planes:
    # Keyed by their bytes, since a contour that is listed twice would otherwise be its own hole.
    planes: dict[float, dict[bytes, np.ndarray]] = defaultdict(dict)
    for contour in contours:
        if (kind := _kind(contour)) in _WITHOUT_AREA:
            continue
        if kind not in _CLOSED:
            raise _LeftOut(f"some of its contours are of an unknown type ({kind or 'none is given'})")
        written = contour.get_item("ContourData").value  # pydicom's own conversion is thirty times slower
        numbers = np.array(written.rstrip(b"\0 ").split(b"\\") if written else [], float)
        stated = int(contour.get("NumberOfContourPoints") or len(numbers) // 3)
        if len(numbers) != 3 * stated or not (abs(numbers) < 1e5).all():
            raise InputError(f"a contour of {name} is damaged")
        points_mm = numbers.reshape(-1, 3)[:, ::-1] * signs_of(ct.position)
        if len(points_mm) < 3:
            continue
        if np.ptp(points_mm[:, 0]) > 0.5:
            raise _LeftOut("it is not contoured on axial planes")
        z_mm = float(points_mm[:, 0].mean())
        nearest_mm = float(ct.slices_mm[abs(ct.slices_mm - z_mm).argmin()])
        z_mm = nearest_mm if abs(nearest_mm - z_mm) <= 2 * SAME_MM else round(z_mm, 1)
        planes[z_mm][points_mm[:, 1:].tobytes()] = points_mm[:, 1:]
    if not planes:
        raise _LeftOut("it has no closed contour")
    return {z_mm: list(planes[z_mm].values()) for z_mm in sorted(planes)}


def _nearest(places_mm: np.ndarray, to_mm: np.ndarray) -> np.ndarray:
    return np.searchsorted((places_mm[1:] + places_mm[:-1]) / 2, to_mm)


def _slabs_mm(drawn_mm: np.ndarray, slices_mm: np.ndarray) -> np.ndarray:
    """Where along z the slab of each contoured plane starts and ends.

    A contour stands for the whole thickness of its slice. A slice with none is outside the structure,
    unless the structure is contoured throughout at other steps than the CT's.
    """
    gaps_mm, scanned = np.diff(drawn_mm), _nearest(slices_mm, drawn_mm)
    halves_mm = np.pad(np.diff(slices_mm), 1, "edge") / 2
    below_mm, above_mm = halves_mm[scanned], halves_mm[scanned + 1]
    joined = gaps_mm <= above_mm[:-1] + below_mm[1:] + 2 * SAME_MM
    if len(drawn_mm) > 2 and (step_mm := gaps_mm.min()) <= MAX_SKIPPED_MM:
        joined |= gaps_mm <= step_mm + 2 * SAME_MM
        if (thinner_mm := np.median(gaps_mm) / 2) < halves_mm.min() - SAME_MM:
            below_mm[:] = above_mm[:] = thinner_mm
    above_mm[:-1][joined] = below_mm[1:][joined] = gaps_mm[joined] / 2
    return np.column_stack([drawn_mm - below_mm, drawn_mm + above_mm])


def _region(name: str, planes: Planes, ct: CT) -> Region:
    grid = ct.grid
    first_mm, last_mm = ct.slices_mm[[0, -1]] + np.diff(ct.slices_mm)[[0, -1]] * (-0.5, 0.5)
    if not (within := {z_mm: each for z_mm, each in planes.items() if first_mm <= z_mm <= last_mm}):
        raise _LeftOut("it lies outside the CT")
    drawn_mm = np.array(list(within))
    contours = Contours.of(_slabs_mm(drawn_mm, ct.slices_mm), list(within.values()))
    corners = (contours.edges[:, 1:3] - grid.origin_mm[1:]) / grid.spacing_mm[1:]
    cut_off = (
        len(within) < len(planes) or (corners < -1.5).any() or (corners > np.add(grid.shape[1:], 0.5)).any()
    )
    start = np.maximum(np.floor(corners.min(axis=0)).astype(int), 0)
    stop = np.minimum(np.ceil(corners.max(axis=0)).astype(int) + 1, grid.shape[1:])
    if (stop <= start).any():
        raise _LeftOut("it lies outside the CT")

    # A voxel's plane takes the contours of the scanned slice that is nearest to it.
    at_mm = ct.slices_mm[_nearest(ct.slices_mm, grid.axis_mm(0))]
    plane = _nearest(drawn_mm, at_mm)
    low_mm, high_mm = contours.slabs_mm[plane].T
    y_mm, x_mm = (grid.axis_mm(axis)[start[axis - 1] : stop[axis - 1]] for axis in (1, 2))
    inside = np.zeros((grid.shape[0], *(stop - start)), bool)
    for index in np.flatnonzero((low_mm - SAME_MM <= at_mm) & (at_mm <= high_mm + SAME_MM)):
        inside[index] = contours.fill(plane[index], y_mm, x_mm)
    if not inside.any():  # a lens or a nerve can slip between the voxel centres, and must still count
        z = _nearest(grid.axis_mm(0), drawn_mm)[contours.edges[:, 0].astype(int)]
        y, x = np.rint(corners - start).astype(int).T
        seen = (y >= 0) & (y < inside.shape[1]) & (x >= 0) & (x < inside.shape[2])
        inside[z[seen], y[seen], x[seen]] = True
    if not inside.any():
        raise _LeftOut("it lies outside the CT")
    box = bounding_box(inside)
    corner = tuple(int(part.start + offset) for part, offset in zip(box, (0, *start), strict=True))
    return Region(name, corner, inside[box].copy(), cut_off=bool(cut_off), contours=contours)
