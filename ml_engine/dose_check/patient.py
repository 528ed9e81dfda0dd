"""The patient as the matter that a plan's beams pass through."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ml_engine.dose.irradiation import Irradiation
from ml_engine.dose.medium import VOXEL_MM, Medium
from ml_engine.dose_check.reach import cones
from ml_engine.errors import InputError
from ml_engine.patient.anatomy import SKIN_HU, Anatomy, Region
from ml_engine.patient.calibration import CtCalibration
from ml_engine.patient.grid import Box, Grid, Vector, averaged, vector
from ml_engine.patient.occupancy import box_around, extent_mm, occupancy
from ml_engine.patient.roles import body_of

CYLINDER_ACROSS_MM, CYLINDER_LONG_MM = 200.0, 300.0
BEYOND_BEAMS_MM = 80.0  # along the patient; the dose there is under about 1% of the field's
MAX_VOXELS = 30_000_000  # a whole body with its couch has half as many
_AIR_MM = 5.0  # around everything, so that the skin lies inside the grid
_PROBE_MM = 7.5
_LEAST_LEFT_OUT_CC = 200.0
_COUCH = re.compile(r"couch|table ?top|(?<![a-z])table(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Bolus:
    box: Box
    density: np.ndarray  # what it adds to the voxels of that box


@dataclass(frozen=True, eq=False)
class Patient:
    medium: Medium  # without any bolus
    position: str
    boluses: Mapping[int, Bolus] = field(default_factory=dict)  # by structure number
    notes: tuple[str, ...] = ()
    doubts: tuple[
        str, ...
    ] = ()  # why the dose may be wrong in both this calculation and the planning system's

    def under(self, boluses: Iterable[int]) -> Medium:
        """The medium with these boluses laid on."""
        if not (laid := [self.boluses[number] for number in boluses]):
            return self.medium
        added = np.zeros_like(self.medium.density)
        for bolus in laid:
            added[bolus.box] = np.maximum(added[bolus.box], bolus.density)
        return replace(self.medium, density=self.medium.density + added)


def water_cylinder(centre_mm: Vector, position: str) -> Patient:
    """The stand-in for a patient without a CT. It lies along the couch, with a voxel at its centre."""
    halves_mm = np.array([CYLINDER_LONG_MM, CYLINDER_ACROSS_MM, CYLINDER_ACROSS_MM]) / 2
    halves = np.ceil((halves_mm + _AIR_MM) / VOXEL_MM).astype(int)
    grid = Grid(
        tuple((2 * halves + 1).tolist()), vector([VOXEL_MM] * 3), vector(centre_mm - halves * VOXEL_MM)
    )
    z_mm, y_mm, x_mm = (grid.axis_mm(axis) - centre_mm[axis] for axis in range(3))
    along, across = (
        ((half_mm - from_centre_mm) / VOXEL_MM + 0.5).clip(0, 1)
        for half_mm, from_centre_mm in (
            (halves_mm[0], abs(z_mm)),
            (halves_mm[1], np.hypot(y_mm[:, None], x_mm)),
        )
    )
    density = (along[:, None, None] * across).astype(np.float32)
    note = (
        f"There is no CT, so the patient is a water cylinder, {CYLINDER_ACROSS_MM:g} mm across and "
        f"{CYLINDER_LONG_MM:g} mm long, about the isocentre."
    )
    return Patient(Medium(grid, density, density >= 0.5), position, notes=(note,))


def is_support(region: Region) -> bool:
    """Whether it is the couch, or something else that holds the patient."""
    named = bool(_COUCH.search(region.name)) and region.kind not in ("EXTERNAL", "BOLUS")
    return named or region.kind in ("SUPPORT", "FIXATION")


def patient_of(
    anatomy: Anatomy,
    calibration: CtCalibration,
    beams: Mapping[int, Irradiation],
    boluses: Mapping[int, Sequence[int]],
) -> Patient:
    """The part of an anatomy, which has a body, that these beams irradiate. Both mappings are by beam number.

    As in planning systems, what the CT shows outside the body counts only where a structure says so.
    """
    body = body_of(anatomy.regions)
    assert body
    laid = _boluses(anatomy, boluses)
    unlaid = [each for each in anatomy.regions if each.kind == "BOLUS" and each not in laid]
    others = [each for each in anatomy.regions if each not in laid and each not in unlaid]
    supports = [each for each in others if is_support(each) and each is not body]
    overrides = sorted(
        (each for each in others if each.density is not None), key=anatomy.volume_cc, reverse=True
    )
    grid = _grid(anatomy, body, [body, *supports, *overrides, *laid], beams)

    seen = [body, *(each for each in supports if each.density is None)]
    density, inside, left_out_cc = _scanned(anatomy, calibration, seen, grid)
    notes = [f"The CT calibration is “{calibration.name}”."]
    for region in overrides:  # the smallest comes last, so it holds where they overlap
        box, share = _filled(region, anatomy, grid)
        if region in supports:
            share = np.minimum(share, 1 - inside[box])
        density[box] += (
            (region.density or 0) * (inside[box] if region is body else 1) - density[box]
        ) * share
        notes.append(
            f"{region.name} has the structure set's relative electron density of {region.density:.3g}."
        )
    notes += [f"{each.name} is in the beam with the densities that the CT shows." for each in seen[1:]]
    if left_out_cc > _LEAST_LEFT_OUT_CC and not supports:
        notes.append(
            "The CT shows matter outside the body, such as a couch. It has no structure, so it is left out."
        )

    layers = {}
    for region in laid:
        box, share = _filled(region, anatomy, grid)
        bolus_density = 1.0 if region.density is None else region.density
        layers[region.number or 0] = Bolus(
            box, np.minimum(share, 1 - inside[box]) * np.float32(bolus_density)
        )
        numbers = ", ".join(str(number) for number, named in boluses.items() if region.number in named)
        stated = (
            "of water, since it states no density"
            if region.density is None
            else f"of density {bolus_density:.3g}"
        )
        notes.append(f"{region.name} is a bolus {stated}, for these beams only: {numbers}.")
    notes += [f"No beam names the bolus {each.name}, so it is left out." for each in unlaid]
    doubts, cut_notes = _cuts(anatomy, body, beams)
    medium = Medium(grid, density, inside >= 0.5)
    return Patient(medium, anatomy.position, layers, (*notes, *cut_notes), doubts)


def _boluses(anatomy: Anatomy, boluses: Mapping[int, Sequence[int]]) -> list[Region]:
    regions = {each.number: each for each in anatomy.regions if each.number}
    for beam, numbers in boluses.items():
        if not set(numbers) <= regions.keys():
            raise InputError(
                f"beam {beam} has a bolus that is not drawn in the structure set, so it cannot be modelled"
            )
    return [
        regions[number] for number in sorted({number for numbers in boluses.values() for number in numbers})
    ]


def _grid(anatomy: Anatomy, body: Region, matter: Sequence[Region], beams: Mapping[int, Irradiation]) -> Grid:
    """Voxels over all the matter, as far along the patient as the beams and their scatter reach."""
    own = anatomy.grid.crop(body.box)
    strides = np.maximum(_PROBE_MM // np.array(own.spacing_mm), 1).astype(int)
    sparse = body.inside[tuple(slice(None, None, stride) for stride in strides)]
    probes_mm = np.argwhere(sparse) * strides * own.spacing_mm + own.origin_mm
    body_mm, lit_mm = extent_mm(body, anatomy.grid), []
    for beam in beams.values():
        lit_mm += [probes_mm[is_lit, 0] for _, is_lit in cones(beam, probes_mm)]
        if ((body_mm[0] <= beam.isocentre_mm) & (beam.isocentre_mm <= body_mm[1])).all():
            lit_mm.append(np.array(beam.isocentre_mm[:1]))  # a narrow beam can pass between the probes
    if not (along_mm := np.concatenate([[], *lit_mm])).size:
        raise InputError("no beam passes through the patient's body: the plan may belong to another CT")

    extents_mm = np.concatenate([extent_mm(each, anatomy.grid) for each in matter])
    low_mm, high_mm = extents_mm.min(axis=0) - _AIR_MM, extents_mm.max(axis=0) + _AIR_MM
    # A beam from beyond the patient's end may cross the couch there.
    low_mm[0] = max(low_mm[0], along_mm.min() - BEYOND_BEAMS_MM)
    high_mm[0] = min(high_mm[0], along_mm.max() + BEYOND_BEAMS_MM)
    # Voxels start where the CT's do, so that a CT of the same size is not blurred.
    anchor_mm = np.array(anatomy.grid.origin_mm) + (VOXEL_MM - np.array(anatomy.grid.spacing_mm)) / 2
    first, last = np.floor((low_mm - anchor_mm) / VOXEL_MM), np.ceil((high_mm - anchor_mm) / VOXEL_MM)
    shape = tuple((last - first + 1).astype(int).tolist())
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(
            "the irradiated part of the patient, with its couch and boluses, is too large to calculate"
        )
    return Grid(shape, vector([VOXEL_MM] * 3), vector(anchor_mm + first * VOXEL_MM))


def _scanned(
    anatomy: Anatomy, calibration: CtCalibration, seen: Sequence[Region], grid: Grid
) -> tuple[np.ndarray, np.ndarray, float]:
    """The CT's densities within these regions, the body's share of each voxel, and the cm³ of matter left out."""
    slab = (anatomy.grid.covering(grid)[0], *(slice(0, size) for size in anatomy.grid.shape[1:]))
    own, hu = anatomy.grid.crop(slab), anatomy.hu[slab]
    body, *others = (each.mask(anatomy.grid.shape)[slab] for each in seen)
    counted = np.logical_or.reduce([body, *others])
    left_out_cc = np.count_nonzero((hu > SKIN_HU) & ~counted) * math.prod(own.spacing_mm) / 1000
    density = averaged(calibration.density(hu) * counted, own, grid)
    return np.ascontiguousarray(density), averaged(body, own, grid).clip(0, 1), left_out_cc


def _filled(region: Region, anatomy: Anatomy, grid: Grid) -> tuple[Box, np.ndarray]:
    box = box_around(extent_mm(region, anatomy.grid), grid)
    return box, occupancy(region, anatomy.grid, grid.crop(box), fineness=5)


def _cuts(
    anatomy: Anatomy, body: Region, beams: Mapping[int, Irradiation]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Doubts about beams that enter where the CT cuts the body off, and a note on those that only touch a cut."""
    entering, touching = set(), set()
    for points_mm, outward in _cut_faces(anatomy.grid, body):
        for number, beam in beams.items():
            for way, is_lit in cones(beam, points_mm):
                if is_lit.any():
                    touching.add(number)
                if (is_lit & (outward @ way < -0.3)).any():
                    entering.add(number)
    doubt = (
        f"The CT cuts off the body where these beams enter it: {', '.join(map(str, sorted(entering)))}. "
        "The tissue that it misses is left out, so the dose behind it is too high."
    )
    note = "The CT cuts off the body inside a beam. What lies beyond counts as air, so the dose near it is too low."
    return (doubt,) * bool(entering), (note,) * bool(touching - entering)


def _cut_faces(grid: Grid, body: Region) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Points of the body on each edge of what was scanned, with the outward direction there."""
    own = grid.crop(body.box)
    for axis, outward in enumerate(np.eye(3)):
        for end, sign, touches in (
            (0, -1, body.corner[axis] == 0),
            (-1, 1, body.box[axis].stop == grid.shape[axis]),
        ):
            if touches:
                at = np.insert(np.argwhere(body.inside.take(end, axis)), axis, end % own.shape[axis], axis=1)
                yield at * own.spacing_mm + own.origin_mm, sign * outward
    # A scanner sees only the circle inside its square image.
    y_mm, x_mm = (own.axis_mm(axis) - grid.axis_mm(axis).mean() for axis in (1, 2))
    radii_mm, pixel_mm = np.hypot(y_mm[:, None], x_mm), grid.spacing_mm[1]
    beyond_mm = radii_mm - grid.shape[1] * pixel_mm / 2
    shadow = body.inside.any(axis=0)
    if grid.shape[1] == grid.shape[2] and abs(beyond_mm[shadow].max()) <= 2 * pixel_mm:
        at = np.argwhere(body.inside & (beyond_mm > -1.5 * pixel_mm))
        outward = np.column_stack([np.zeros(len(at)), y_mm[at[:, 1]], x_mm[at[:, 2]]])
        yield at * own.spacing_mm + own.origin_mm, outward / np.linalg.norm(outward, axis=1, keepdims=True)
