"""Each beam's dose at the point for which the plan states one."""

from collections.abc import Sequence

import numpy as np

from ml_engine.delivery.model import PlanBeam
from ml_engine.dose_check.beam_choice import energy_of
from ml_engine.dose_check.comparison import UNDER_SKIN_MM, under_skin
from ml_engine.dose_check.recalculation import Recalculation, dose_of, shot_of
from ml_engine.dose_check.results import BeamCheck, PlanLimits
from ml_engine.dose_check.structures import Lattice, is_in_lung
from ml_engine.patient.grid import Grid, linear, vector
from ml_engine.patient.positions import signs_of

_NEAR_MM = 1.5  # how far a grid's voxels can blur or move a dose
_LEAST_SHARE = 0.5  # of the prescription, that a point must get
_NOMINAL_PERCENT = 3.0


def beam_checks(course: Recalculation, limits: PlanLimits) -> list[BeamCheck]:
    return [_check(course, beam, limits) for beam in course.plan.beams]


def _check(course: Recalculation, beam: PlanBeam, limits: PlanLimits) -> BeamCheck:
    check = BeamCheck(
        number=beam.number,
        name=beam.name,
        energy=energy_of(beam),
        model=course.beams.models[beam.number].name,
        mu=beam.delivery.total_mu,
    )
    shot, medium = shot_of(beam, course.beams, course.patient.position), course.patient.medium
    point, planned_gy, point_mm = beam.dose_point, None, shot[1].isocentre_mm
    if course.anatomy and point and beam.dose_gy:
        planned_gy = beam.dose_gy * point.share
        point_mm = vector(np.array(point.position_mm)[::-1] * signs_of(course.patient.position))
    around = Grid((3, 3, 3), vector([_NEAR_MM] * 3), vector(np.subtract(point_mm, _NEAR_MM)))
    centre = Lattice(Grid((1, 1, 1), medium.grid.spacing_mm, point_mm), np.ones((1, 1, 1), bool))
    at = np.rint((np.array(point_mm) - medium.grid.origin_mm) / medium.voxel_mm).astype(int)
    if not ((at >= 0).all() and (at < medium.grid.shape).all() and medium.body[tuple(at)]):
        return check.model_copy(
            update={"planned_gy": planned_gy, "not_judged": "The point is outside the body."}
        )

    box = medium.grid.covering(around)
    near_gy = linear(
        dose_of(course.patient, [shot], box, threads=course.threads), medium.grid.crop(box), around
    )
    here_gy, in_lung = float(near_gy[1, 1, 1]), is_in_lung(centre, medium)
    check = check.model_copy(update={"recalculated_gy": here_gy, "in_lung": in_lung})
    if not planned_gy:
        reason = "The plan states no dose at a point" if course.anatomy else "There is no CT"
        return check.model_copy(update={"not_judged": f"{reason}. This dose is at the isocentre."})

    limit = limits.point_in_lung_percent if in_lung else limits.point_percent
    limit = limit if course.beams.is_commissioned else max(limit, limits.generic_percent)
    difference = 100 * (here_gy / planned_gy - 1)
    nearest = 100 * (np.clip(planned_gy, near_gy.min(), near_gy.max()) / planned_gy - 1)
    if not under_skin(medium, tuple(slice(n, n + 1) for n in at)).item():
        reason = f"The point is within {UNDER_SKIN_MM:g} mm of the skin."
    elif centre.values(course.reference_gy, medium.grid).item() < _LEAST_SHARE * course.prescription_gy:
        reason = "The point is outside the high dose, where a percentage of its dose means little."
    elif abs(difference) > limit >= abs(nearest) and np.ptp(near_gy) > 2 * limit / 100 * here_gy:
        reason = f"The point is in a steep gradient of this beam, which agrees within {_NEAR_MM:g} mm of it."
    else:
        reason = _nominal(course, beam, centre) if abs(difference) > limit else ""
    figures = {"planned_gy": planned_gy, "difference_percent": difference}
    return check.model_copy(
        update=figures | {"not_judged": reason, "limit_percent": None if reason else limit}
    )


def _nominal(course: Recalculation, beam: PlanBeam, centre: Lattice) -> str:
    """Why the stated beam doses are only shares of a prescription, or "" if they may be doses at the point.

    The evidence is the planning system's own dose there, never the recalculated one, so no real error is excused.
    """
    beams = course.plan.beams
    if course.planned_gy is None or not all(_shares_point(other, beam) for other in beams):
        return ""
    stated_gy = sum(
        (group.dose_gy or 0) * other.dose_point.share * course.fractions[group.fraction_group]
        for other in beams
        if other.dose_point
        for group in other.groups
    )
    planned_gy = centre.values(course.planned_gy, course.grid).item()
    if abs(stated_gy - planned_gy) > _NOMINAL_PERCENT / 100 * planned_gy:
        return (
            f"The plan's beam doses add up to {stated_gy:.2f} Gy, where the planned dose has {planned_gy:.2f} Gy, "
            "so they are not doses at this point."
        )
    if _split_by_rule(beams):
        return "The plan shares out its dose by MU, so its beam doses are not doses at this point."
    return ""


def _shares_point(one: PlanBeam, other: PlanBeam) -> bool:
    points = one.dose_point, other.dose_point
    return bool(one.dose_gy and points[0] and points[1] and points[0].position_mm == points[1].position_mm)


def _split_by_rule(beams: Sequence[PlanBeam]) -> bool:
    """Whether beams that differ state exactly the same dose for each MU, which no calculation would give."""
    per_mu = [
        (beam.dose_gy or 0) * beam.dose_point.share / beam.delivery.total_mu
        for beam in beams
        if beam.dose_point
    ]
    return len(beams) > 1 and np.ptp(per_mu) < 1e-5 * max(per_mu)
