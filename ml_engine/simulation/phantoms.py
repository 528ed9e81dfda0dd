"""Simulated patients and beam arrangements for training and testing dose prediction."""

from dataclasses import replace

import numpy as np

from ml_engine.patient.grid import Grid, vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import GoalKind, PlanningCase, Structure
from ml_engine.planning.fields import gantry_angles, geometry_from
from ml_engine.planning.goals import make_case
from ml_engine.voltron.geometry import equispaced

AIR_HU, LUNG_HU, BONE_HU = -1000, -720, 700


class _Shapes:
    def __init__(self, spacing_mm: np.ndarray, half_size_mm: np.ndarray) -> None:
        shape = np.ceil(2 * half_size_mm / spacing_mm).astype(int)
        self.grid = Grid(tuple(shape.tolist()), vector(spacing_mm), vector(-(shape - 1) / 2 * spacing_mm))
        self.axes_mm = np.meshgrid(*map(self.grid.axis_mm, range(3)), indexing="ij", sparse=True)

    def blob(
        self,
        centre_mm: "np.typing.ArrayLike",
        radii_mm: "np.typing.ArrayLike",
        turn: float = 0,
        power: float = 2,
    ) -> np.ndarray:
        """An ellipsoid turned about z by ``turn`` radians; a higher power makes it more like a box."""
        z, y, x = (axis - at for axis, at in zip(self.axes_mm, vector(centre_mm), strict=True))
        turned = (z, y * np.cos(turn) - x * np.sin(turn), y * np.sin(turn) + x * np.cos(turn))
        a, b, c = (abs(axis / size) ** power for axis, size in zip(turned, vector(radii_mm), strict=True))
        return a + (b + c) <= 1


def small_phantom() -> PlanningCase:
    """A water cylinder with a 60 Gy ball beside a cord. Small enough to predict in a blink."""
    shapes = _Shapes(np.full(3, 4.0), np.array([48.0, 64.0, 72.0]))
    body = shapes.blob((0, 0, 0), (1e6, 54, 64))
    structures = (
        Structure("PTV", RoiRole.TARGET, shapes.blob((0, -6, 8), (18, 18, 18)), 60.0),
        Structure("Cord", RoiRole.OAR, shapes.blob((0, 24, 0), (1e6, 7, 7))),
        Structure("BODY", RoiRole.BODY, body),
    )
    hu = np.where(body, 0, AIR_HU).astype(np.int16)
    return make_case(hu, shapes.grid.spacing_mm, shapes.grid.origin_mm, structures, limits_gy={"Cord": 20})


def random_phantom(seed: int) -> PlanningCase:
    """A head or trunk with lung and bone, one or two targets, organs beside them and goals of its own."""
    rng = np.random.default_rng(seed)
    width_mm = rng.uniform(75, 170)
    body_mm = np.array([rng.uniform(70, 110), width_mm * rng.uniform(0.6, 1.0), width_mm])
    pixel_mm = rng.uniform(2.5, 4.0)
    shapes = _Shapes(
        np.array([rng.choice([2.0, 2.5, 3.0]), pixel_mm, pixel_mm]), body_mm + rng.uniform(6, 14, 3)
    )
    length_mm = body_mm[0] * rng.choice([1, 1.5, 100])
    body = shapes.blob((0, 0, 0), (length_mm, *body_mm[1:]), power=rng.choice([2, 2.5, 4, 12]))

    hu = np.full(body.shape, rng.uniform(-40, 50))
    for tissue_hu, sizes in ((LUNG_HU, (0.2, 0.5)), (BONE_HU, (0.06, 0.2))):
        for _ in range(rng.integers(0, 3)):
            radii_mm = body_mm * rng.uniform(*sizes, 3) * (2, 1, 1)
            hu[shapes.blob(body_mm * rng.uniform(-0.55, 0.55, 3), radii_mm)] = tissue_hu * rng.uniform(
                0.6, 1.2
            )
    hu = np.where(body, hu, AIR_HU).astype(np.int16)

    structures = (*_targets_and_organs(rng, shapes, body, body_mm), Structure("BODY", RoiRole.BODY, body))
    case = make_case(hu, shapes.grid.spacing_mm, shapes.grid.origin_mm, structures)
    goals = tuple(
        replace(goal, dose_gy=round(goal.dose_gy * rng.uniform(0.4, 1.3)), penalty=rng.choice([100.0, 300.0]))
        if goal.kind == GoalKind.OVERDOSE
        else goal
        for goal in case.goals
    )
    return replace(case, goals=goals)


def _targets_and_organs(
    rng: np.random.Generator, shapes: _Shapes, body: np.ndarray, body_mm: np.ndarray
) -> list[Structure]:
    centre_mm = body_mm * rng.uniform(-0.3, 0.3, 3) * (0.5, 1, 1)
    radii_mm = np.minimum(rng.uniform(16, 48, 3), 0.5 * body_mm)
    turn, power = rng.uniform(0, np.pi), rng.choice([2, 2, 4])
    allowed = body.copy()
    organs = []
    for number in range(rng.integers(1, 4)):
        bearing = rng.uniform(0, 2 * np.pi)
        at_mm = centre_mm + radii_mm * (0, np.sin(bearing), np.cos(bearing)) * rng.uniform(0.7, 1.6)
        size_mm = np.array([rng.uniform(15, 100), *rng.uniform(6, 20, 2)])
        organs.append(Structure(f"Organ{number + 1}", RoiRole.OAR, shapes.blob(at_mm, size_mm) & body))
        if number == 0 and rng.random() < 0.6:  # the target wraps around this organ
            allowed &= ~shapes.blob(at_mm, size_mm + rng.uniform(2, 7))
    allowed |= shapes.blob(centre_mm, (8, 8, 8))
    dose_gy = float(rng.choice([30, 45, 50, 60, 66, 70, 78]))
    targets = [
        Structure("PTV", RoiRole.TARGET, shapes.blob(centre_mm, radii_mm, turn, power) & allowed, dose_gy)
    ]
    if rng.random() < 0.35:
        nodes = shapes.blob(
            centre_mm + radii_mm * rng.uniform(-0.7, 0.7, 3), radii_mm * rng.uniform(0.8, 1.3, 3)
        )
        targets.append(Structure("PTV_low", RoiRole.TARGET, nodes & allowed, round(0.8 * dose_gy)))
    return targets + organs


def random_geometry(seed: int) -> tuple[float, ...]:
    """Three to nine beams: evenly spaced, unevenly spaced, or gathered on one side."""
    rng = np.random.default_rng([seed, 1])
    beams, first_deg = int(rng.integers(3, 10)), rng.choice([0, int(rng.integers(360))])
    if (style := rng.random()) < 0.4:
        return equispaced(beams, first_deg)
    step_deg = (360 if style < 0.8 else 220) / beams
    steps = np.arange(beams) + rng.uniform(-0.3, 0.3, beams)
    return gantry_angles(geometry_from(np.round(first_deg + step_deg * steps)))
