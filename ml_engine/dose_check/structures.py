"""The structures whose doses are reported, and which of them a plan treats."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ml_engine.dose.medium import Medium
from ml_engine.dose_check.patient import is_support
from ml_engine.dose_check.results import Role
from ml_engine.errors import InputError
from ml_engine.patient.anatomy import Anatomy, Region
from ml_engine.patient.dose import Dose
from ml_engine.patient.dvh import Dvh
from ml_engine.patient.grid import Box, Grid, bounding_box, linear, vector
from ml_engine.patient.occupancy import box_around, extent_mm, occupancy
from ml_engine.patient.roles import RoiRole, StatedDose, guess_roles

HIGH_DOSE = "Above half the maximum"
LUNG_DENSITIES = (0.05, 0.6)
_ROLES: dict[RoiRole | None, Role] = {RoiRole.TARGET: "target", RoiRole.OAR: "organ", RoiRole.BODY: "body"}
_LEAST_POINTS, _MOST_POINTS, _MOST_DIVISIONS = 20_000, 1_000_000, 6
_NEARBY_MM, _LEAST_TREATED = 20.0, 0.2
_LUNG_MARGIN_MM, _LUNG_SHARE = 10.0, 0.2


@dataclass(frozen=True, eq=False)
class Lattice:
    """Evenly spaced points that fill a structure, as far as the medium reaches."""

    grid: Grid
    inside: np.ndarray  # bool

    @classmethod
    def of_mask(cls, mask: np.ndarray, grid: Grid) -> "Lattice":
        box = bounding_box(mask)
        return cls(grid.crop(box), mask[box])

    @property
    def extent_mm(self) -> np.ndarray:
        """(first or last, z y x) of its points' box."""
        return np.array([self.grid.axis_mm(axis)[[0, -1]] for axis in range(3)]).T

    @property
    def point_cc(self) -> float:
        return math.prod(self.grid.spacing_mm) / 1000

    @property
    def volume_cc(self) -> float:
        return int(np.count_nonzero(self.inside)) * self.point_cc

    def values(self, volume: np.ndarray, grid: Grid) -> np.ndarray:
        """A volume's value at each point."""
        box = grid.covering(self.grid)
        return linear(volume[box], grid.crop(box), self.grid)[self.inside]


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    role: Role
    region: Region  # its mask lies on `own`
    own: Grid
    is_treated: bool = False

    @property
    def volume_cc(self) -> float:
        if self.region.contours:
            return self.region.contours.volume_cc
        return Lattice(self.own, self.region.inside).volume_cc

    def dvh(self, dose: Dose) -> Dvh:
        if self.region.contours:
            return Dvh.of_contours(self.region.contours, dose)
        grid = self.own.crop(self.region.box)
        try:
            return Dvh.of_mask(self.region.inside, Dose(dose.on(grid), grid))
        except InputError:  # it lies wholly outside the dose
            return Dvh.of_mask(self.region.inside, Dose(np.full(grid.shape, np.nan), grid))

    def lattice(self, grid: Grid) -> Lattice | None:
        """The medium's voxels inside it, divided further for a small structure. None if there is no point."""
        coarse = grid.crop(box_around(extent_mm(self.region, self.own), grid))
        if not math.prod(coarse.shape):
            return None
        voxels = 1000 * self.volume_cc / math.prod(grid.spacing_mm)
        return self.lattice_in(
            coarse, min(math.ceil((_LEAST_POINTS / max(voxels, 1)) ** (1 / 3)), _MOST_DIVISIONS)
        )

    def lattice_in(self, coarse: Grid, parts: int) -> Lattice | None:
        """Its points in these voxels, each divided into so many parts each way, or fewer in a large box."""
        parts = max(min(parts, int((_MOST_POINTS / math.prod(coarse.shape)) ** (1 / 3))), 1)
        step_mm = np.array(coarse.spacing_mm) / parts
        shape = tuple(size * parts for size in coarse.shape)
        fine = Grid(shape, vector(step_mm), vector(coarse.origin_mm - step_mm * (parts - 1) / 2))
        shares = occupancy(self.region, self.own, fine, fineness=1)
        return Lattice.of_mask(shares >= min(shares.max(), 0.5), fine) if shares.any() else None


def structures_of(
    anatomy: Anatomy | None,
    stated: Sequence[StatedDose],
    medium: Medium,
    reference_gy: np.ndarray,
    fraction_gy: Mapping[int, np.ndarray],
) -> tuple[list[Structure], list[str]]:
    """Treated targets and then the rest, with notes. The course's dose and each group's are on the medium's grid.

    A structure set can hold other plans' targets, so only the dose tells which of them this plan treats.
    A fraction group may treat a place of its own, and then gets a target there.
    """
    grid, found, notes = medium.grid, [], []
    if not reference_gy[medium.body].any():
        raise InputError("the plan gives the patient no dose")
    if anatomy:
        for region, (role, _) in zip(anatomy.regions, guess_roles(anatomy.regions, stated), strict=True):
            if role or not (is_support(region) or region.kind == "BOLUS"):
                found.append(Structure(region.name, _ROLES.get(role, "other"), region, anatomy.grid))
    else:
        found.append(Structure("Water cylinder", "body", Region.of("", medium.body), grid))
    targets = {each: lattice for each in found if each.role == "target" and (lattice := each.lattice(grid))}
    doses_gy = {HIGH_DOSE: reference_gy}
    if len(fraction_gy) > 1:
        doses_gy |= {f"{HIGH_DOSE} of fraction group {group}": each for group, each in fraction_gy.items()}
    treated: set[Structure] = set()
    for name, dose_gy in doses_gy.items():
        means_gy, in_body_gy = _treated_means_gy(targets, dose_gy, medium), dose_gy * medium.body
        treated |= means_gy.keys()
        if max(means_gy.values(), default=0) < (half_gy := in_body_gy.max() / 2):
            high = in_body_gy > half_gy
            treated.add(stand_in := Structure(name, "target", Region.of("", high), grid))
            found.append(stand_in)
            targets[stand_in] = Lattice.of_mask(high, grid)
            notes.append(f"No target structure holds the high dose, so “{name}” stands for one.")
    if untreated := [each.name for each in found if each.role == "target" and each not in treated]:
        notes.append(
            f"The plan does not cover these targets, so their means are not judged: {', '.join(untreated)}."
        )
    found = [replace(each, is_treated=each in treated) for each in found]
    order = ("target", "organ", "body", "other")
    return sorted(found, key=lambda each: (not each.is_treated, order.index(each.role))), notes


def _treated_means_gy(
    targets: Mapping[Structure, Lattice], dose_gy: np.ndarray, medium: Medium
) -> dict[Structure, float]:
    """The mean dose of each target that lies at a peak of this dose."""
    grid, in_body_gy, means_gy = medium.grid, dose_gy * medium.body, {}
    least_gy = _LEAST_TREATED * in_body_gy.max()
    for each, lattice in targets.items():
        nearby_gy = in_body_gy[grown(grid.covering(lattice.grid), _NEARBY_MM, grid)].max()
        if (mean_gy := float(lattice.values(dose_gy, grid).mean())) > max(nearby_gy / 2, least_gy):
            means_gy[each] = mean_gy
    return means_gy


def box_of(lattices: Iterable[Lattice], grid: Grid) -> Box:
    by_axis = zip(*(grid.covering(each.grid) for each in lattices), strict=True)
    return tuple(
        slice(min(part.start for part in parts), max(part.stop for part in parts)) for parts in by_axis
    )


def mean_of(lattices: Iterable[Lattice], volume: np.ndarray, grid: Grid) -> float:
    """The mean over several structures together."""
    means, volumes_cc = zip(
        *((each.values(volume, grid).mean(), each.volume_cc) for each in lattices), strict=True
    )
    return float(np.average(means, weights=volumes_cc))


def grown(box: Box, margin_mm: float, grid: Grid) -> Box:
    margin = round(margin_mm / grid.spacing_mm[0])
    return tuple(
        slice(max(part.start - margin, 0), min(part.stop + margin, size))
        for part, size in zip(box, grid.shape, strict=True)
    )


def is_in_lung(lattice: Lattice, medium: Medium) -> bool:
    """Whether a fifth of the tissue in and just around these points is as light as lung."""
    box = grown(medium.grid.covering(lattice.grid), _LUNG_MARGIN_MM, medium.grid)
    grid, density = medium.grid.crop(box), medium.density[box]
    at = np.rint((lattice.grid.points_mm(lattice.inside) - grid.origin_mm) / grid.spacing_mm).astype(int)
    near = np.zeros(grid.shape, bool)
    near[tuple(at.clip(0, np.subtract(grid.shape, 1)).T)] = True
    near = ndimage.maximum_filter(near, 2 * round(_LUNG_MARGIN_MM / medium.voxel_mm) + 1)
    tissue = density[near & ndimage.minimum_filter(medium.body[box], 3)]  # voxels at the skin are part air
    return bool(
        tissue.size and np.mean((LUNG_DENSITIES[0] < tissue) & (tissue < LUNG_DENSITIES[1])) >= _LUNG_SHARE
    )
