"""Dose to water in Gy, from any number of beams with one transport for them all."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from threading import Event

import numpy as np

from ml_engine.beams.model import SOURCE_AXIS_MM, BeamModel
from ml_engine.delivery.maps import Fluence
from ml_engine.delivery.model import Delivery
from ml_engine.dose import head
from ml_engine.dose.electrons import Electrons
from ml_engine.dose.irradiation import Irradiation
from ml_engine.dose.medium import Medium, water_tank
from ml_engine.dose.release import Released
from ml_engine.dose.scatter import scatter_dose
from ml_engine.dose.spectrum import Physics, physics_of
from ml_engine.dose.views import Sector, sectors_of
from ml_engine.errors import InputError
from ml_engine.patient.grid import Box, Grid, Vector, linear

THREADS = 2
_SCATTER_VOXEL_MM = 7.5
_PIXELS_PER_VOXEL = 2.5  # with the interpolations that follow, this averages the fluence over a voxel
_REACH_PER_MEAN = (
    10  # electrons carry under 0.5% of their energy further than so many times their mean advance
)
_THINNEST_LUNG = 0.2


def calculate(
    medium: Medium, irradiations: Iterable[Irradiation], within: Box | None = None, *, threads: int = THREADS
) -> np.ndarray:
    """The dose on the medium's grid, or in one box of it. It is linear in the irradiations' weights."""
    scaled = [replace(each, weight=each.weight * gy_per_unit(each.beam)) for each in irradiations]
    return relative_dose(medium, scaled, within, threads=threads)


def point_dose_gy(medium: Medium, irradiations: Iterable[Irradiation], point_mm: Vector) -> float:
    point = Grid((1, 1, 1), medium.grid.spacing_mm, point_mm)
    box = medium.grid.covering(point)
    if any(part.stop <= part.start for part in box):
        raise InputError("the point lies outside the patient's CT")
    return float(linear(calculate(medium, irradiations, box), medium.grid.crop(box), point).item())


def relative_dose(
    medium: Medium, irradiations: Sequence[Irradiation], within: Box | None = None, *, threads: int = THREADS
) -> np.ndarray:
    """The dose before the beams' calibrations, in units of the kerma that one MU gives at the isocentre in air."""
    return dose_of_sectors(medium, sectors_of(irradiations), within, threads=threads)


def dose_of_sectors(
    medium: Medium, sectors: Sequence[Sector], within: Box | None = None, *, threads: int = THREADS
) -> np.ndarray:
    """As ``relative_dose``, for beams that are already cut up by direction."""
    within = within or _whole(medium)
    if not sectors:
        return np.zeros(medium.grid.crop(within).shape, np.float32)
    physics = [physics_of(each.beam, each.wedge.model.hardening if each.wedge else 0.0) for each in sectors]
    reach = _electron_reach(medium, within, max(each.forward_mm for each in physics))
    box = _grown(medium, within, reach)
    grid = medium.grid.crop(box)
    wanted = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(within, box, strict=True))
    dose = np.zeros(grid.shape, np.float32)
    along = [each.aim.axes[2] for each in sectors]
    electrons = Electrons(
        grid.shape, [(each.electron_moments, way) for each, way in zip(physics, along, strict=True)]
    )
    coarse = medium.coarser(max(round(_SCATTER_VOXEL_MM / medium.voxel_mm), 1))
    # Sums are taken in the sectors' order, since an optimiser would magnify any difference in their rounding.
    scattered, added = [], [Event() for _ in sectors]

    def release(first: int) -> Released:
        """Work on one thread's sectors. Returns the smooth part of their dose, which needs no transport."""
        kerma, smooth_dose = Released(medium, box), Released(medium, within)
        try:
            for n in range(first, len(sectors), threads):
                scatter = _release(sectors[n], physics[n], kerma, smooth_dose, coarse)
                if n:
                    added[n - 1].wait()
                scattered.append((physics[n].scatter_moments, sectors[n].aim, scatter))
                for volume in kerma.upright():
                    electrons.add(n, volume)
                added[n].set()
        finally:  # a thread that fails must not leave another waiting
            for turn in added[first::threads]:
                turn.set()
        return smooth_dose

    with ThreadPoolExecutor(threads) as pool:
        smooth_doses = list(pool.map(release, range(threads)))
        electrons.add_dose(medium.density[box], medium.voxel_mm, dose, pool, beside=reach // 2)
        result = dose[wanted] + linear(
            scatter_dose(coarse, scattered, pool), coarse.grid, medium.grid.crop(within)
        )
    for each in smooth_doses:
        for volume in each.upright():
            result += volume
    return result


def _release(
    sector: Sector, tables: Physics, kerma: Released, smooth_dose: Released, coarse: Medium
) -> np.ndarray:
    """Add a sector to the kerma and the smooth dose. Returns the energy that it scatters in the coarse medium."""
    for aim, parts in sector.views.items():
        if fluence := head.direct(sector, parts, kerma.medium.voxel_mm / _PIXELS_PER_VOXEL):
            kerma.add(_widened(fluence, tables.forward_mm), aim, tables.radial, tables.kerma)
    smooth = head.smooth(sector)
    smooth_dose.add(smooth.indirect, sector.aim, tables.radial, tables.built_up)
    smooth_dose.add(smooth.electrons, sector.aim, np.ones_like(tables.radial), tables.contamination)
    photons = Released(coarse, _whole(coarse))
    photons.add(smooth.total, sector.aim, tables.radial, tables.scatter)
    return photons.upright()[0]


def _electron_reach(medium: Medium, box: Box, forward_mm: float) -> int:
    """From how many voxels away electrons can reach a box. Lung near it lets them come from further."""
    in_water = _REACH_PER_MEAN * forward_mm / medium.voxel_mm
    near = _grown(medium, box, round(in_water))
    return round(in_water / max(medium.density[near].min(initial=1, where=medium.body[near]), _THINNEST_LUNG))


def _grown(medium: Medium, box: Box, voxels: int) -> Box:
    return tuple(
        slice(max(part.start - voxels, 0), min(part.stop + voxels, size))
        for part, size in zip(box, medium.grid.shape, strict=True)
    )


def _widened(fluence: Fluence, forward_mm: float) -> Fluence:
    """Electrons are carried parallel to the beam's axis, so their source takes the divergence that they would."""
    grid, times = fluence.grid, 1 + forward_mm / SOURCE_AXIS_MM
    grid = replace(
        grid, left_mm=grid.left_mm * times, bottom_mm=grid.bottom_mm * times, pixel_mm=grid.pixel_mm * times
    )
    return Fluence(fluence.values / times**2, grid)


def _whole(medium: Medium) -> Box:
    return tuple(slice(0, size) for size in medium.grid.shape)


def open_field(x_mm: float, y_mm: float) -> Delivery:
    """One MU through a rectangle of jaws, straight down."""
    jaws_mm = np.tile(np.array([-x_mm, x_mm, -y_mm, y_mm]) / 2, (2, 1))
    return Delivery(np.array([0.0, 1.0]), (), jaws_mm, np.zeros(2), np.zeros(2))


@lru_cache(maxsize=64)
def gy_per_unit(beam: BeamModel) -> float:
    """The factor that makes the beam's reference field give the dose that its calibration states."""
    reference = beam.calibration
    half_mm = reference.field_mm * 0.7 + 50
    tank = water_tank(half_mm, half_mm, (reference.depth_mm or 50) + 100)
    field = Irradiation(
        open_field(reference.field_mm, reference.field_mm), beam, (0, SOURCE_AXIS_MM - reference.ssd_mm, 0)
    )
    z, layers, x = tank.grid.shape
    axis = relative_dose(
        tank, [field], (slice(z // 2, z // 2 + 1), slice(0, layers), slice(x // 2, x // 2 + 1))
    ).ravel()
    if reference.depth_mm is None:
        return reference.gy_per_mu / float(axis.max())
    return reference.gy_per_mu / float(np.interp(reference.depth_mm, tank.grid.axis_mm(1), axis))
