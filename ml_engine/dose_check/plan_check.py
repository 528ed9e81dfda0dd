"""Holds a recalculated course against the planning system's dose, and gives the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ml_engine.dose_check.comparison import Comparison
from ml_engine.dose_check.patient import BEYOND_BEAMS_MM
from ml_engine.dose_check.points import beam_checks
from ml_engine.dose_check.recalculation import Recalculation, Shot, beams_in_group, dose_of, shot_of
from ml_engine.dose_check.results import (
    DoseFigures,
    DoseFinding,
    GammaFigure,
    GammaOptions,
    GoalCheck,
    PlanCheck,
    PlanLimits,
    StructureCheck,
)
from ml_engine.dose_check.structures import Structure, box_of, is_in_lung, mean_of
from ml_engine.dose_check.verdict import findings_of, verdict_of
from ml_engine.patient.dose import Dose
from ml_engine.patient.dvh import Dvh
from ml_engine.patient.grid import Grid, vector
from ml_engine.patient.positions import signs_of
from ml_engine.planning.dvh_goals import DoseGoal

GAP_ERROR_MM = 0.5
CURVE_POINTS = 100
DEFAULT_LIMITS = PlanLimits()
OTHER_GAMMAS = (GammaOptions(dose_percent=2), GammaOptions(local=True), GammaOptions(scaled=True))
_UNCOVERED_SHARE = 0.02  # of the volume above half the maximum


def check_plan(
    course: Recalculation, limits: PlanLimits = DEFAULT_LIMITS, goals: Sequence[DoseGoal] = ()
) -> PlanCheck:
    """Compare both doses. Without a planned dose, the result holds the recalculated figures alone."""
    whole = along_whole_ct(course)
    structures, goal_checks, findings = [], [], list(_doubts(course))
    for each in course.structures:
        planned, recalculated = (_known(each, dose) for dose in (course.planned, whole))
        structures.append(_structure(course, each, planned, recalculated, limits))
        for goal in (goal for goal in goals if goal.is_for(each.name)):
            goal_checks.append(_goal(goal, each.name, planned, recalculated, course.prescription_gy))
            if course.beams.is_commissioned and goal_checks[-1].planned_met and recalculated:
                margin_percent = structures[-1].limit_percent or limits.target_percent
                findings += _missed(
                    goal, goal_checks[-1], recalculated, course.prescription_gy, margin_percent
                )
    gammas: tuple[GammaFigure, ...] = ()
    shift_mm = None
    if course.planned:
        comparison = Comparison(course)
        gammas = tuple(map(comparison.figure, dict.fromkeys((limits.gamma, *OTHER_GAMMAS))))
        if on_couch_mm := comparison.shift_mm():
            shift_mm = vector((signs_of(course.patient.position) * on_couch_mm)[::-1].round(1) + 0)
    check = PlanCheck(
        verdict="not_compared",
        sentence="",
        is_commissioned=course.beams.is_commissioned,
        in_water=not course.anatomy,
        calibration=course.calibration,
        fractions=sum(course.fractions.values()),
        prescription_gy=course.prescription_gy,
        gamma_pass_rate=gammas[0].pass_rate if gammas else None,
        target_difference_percent=_target_difference_percent(structures),
        gammas=gammas,
        shift_mm=shift_mm,
        gap_sensitivity_percent=gap_sensitivity_percent(course),
        beams=tuple(beam_checks(course, limits)),
        structures=tuple(structures),
        goals=tuple(goal_checks),
        limits=limits,
    )
    ordered = sorted((*findings_of(check), *findings), key=lambda finding: finding.level != "action")
    notes = (*course.notes, *_notes(course, check, whole.grid != course.grid))
    check = check.model_copy(update={"findings": tuple(ordered), "notes": notes})
    verdict, sentence = verdict_of(check, by_generic_beam=course.beams.has_generic)
    return check.model_copy(update={"verdict": verdict, "sentence": sentence})


def gamma_of(course: Recalculation, options: GammaOptions) -> tuple[GammaFigure, np.ndarray]:
    """The passing rate, and gamma on the recalculated dose's grid with NaN where it is not judged."""
    return Comparison(course).gamma_map(options)


def gap_sensitivity_percent(course: Recalculation) -> float | None:
    """The change in the targets' mean dose if every leaf gap is 0.5 mm wider. None without an MLC."""
    shots: list[Shot] = []
    for group, fractions in course.fractions.items():
        for beam in (beam for beam in beams_in_group(course.plan, group) if beam.delivery.layers):
            boluses, planned = shot_of(beam, course.beams, course.patient.position, -fractions)
            wider = tuple(
                replace(layer, x1_mm=layer.x1_mm - GAP_ERROR_MM / 2, x2_mm=layer.x2_mm + GAP_ERROR_MM / 2)
                for layer in planned.delivery.layers
            )
            opened = replace(planned, delivery=replace(planned.delivery, layers=wider), weight=fractions)
            shots += [(boluses, planned), (boluses, opened)]
    if not shots:
        return None
    lattices = course.targets.values()
    box = box_of(lattices, course.grid)
    change_gy = dose_of(course.patient, shots, box, threads=course.threads)
    return (
        100
        * mean_of(lattices, change_gy, course.grid.crop(box))
        / (mean_of(lattices, course.dose.gy, course.grid) or np.inf)
    )


def along_whole_ct(course: Recalculation) -> Dose:
    """The recalculated dose, with none where the patient goes on far beyond the beams."""
    grid = course.grid
    if not course.anatomy:
        return course.dose
    first_mm, last_mm = (
        course.anatomy.grid.axis_mm(0)[[0, -1]] + np.array([-1, 1]) * course.anatomy.grid.spacing_mm[0]
    )
    beyond_mm = grid.axis_mm(0)[0] - first_mm, last_mm - grid.axis_mm(0)[-1]
    before, after = (max(int(np.ceil(mm / grid.spacing_mm[0])), 0) for mm in beyond_mm)
    dose_gy = np.pad(course.dose.gy, [(before, after), (0, 0), (0, 0)])
    origin_mm = vector(np.subtract(grid.origin_mm, (before * grid.spacing_mm[0], 0, 0)))
    return Dose(dose_gy, Grid(dose_gy.shape, grid.spacing_mm, origin_mm))


def _known(structure: Structure, dose: Dose | None) -> Dvh | None:
    dvh = structure.dvh(dose) if dose else None
    return dvh if dvh and dvh.is_known and dvh.volumes_cc.size else None


def _figures(dvh: Dvh | None) -> DoseFigures | None:
    if not dvh:
        return None
    curve_gy = np.r_[0, np.linspace(dvh.doses_gy[0], dvh.doses_gy[-1] + 0.01, CURVE_POINTS)]
    return DoseFigures(
        mean_gy=round(dvh.mean_gy, 4),
        d98_gy=dvh.dose_gy(98),
        d95_gy=dvh.dose_gy(95),
        d2_gy=dvh.dose_gy(2),
        d0_03cc_gy=dvh.near_max_gy,
        curve_gy=tuple(curve_gy.round(3).tolist()),
        curve_percent=tuple(dvh.volume_percent(curve_gy).round(2).tolist()),
    )


def _structure(
    course: Recalculation,
    structure: Structure,
    planned: Dvh | None,
    recalculated: Dvh | None,
    limits: PlanLimits,
) -> StructureCheck:
    difference, limit, lattice = None, None, course.targets.get(structure)
    in_lung = bool(lattice and is_in_lung(lattice, course.patient.medium))
    if planned and recalculated and planned.mean_gy > 0:
        difference = 100 * (recalculated.mean_gy / planned.mean_gy - 1)
        if lattice:
            limit = limits.target_in_lung_percent if in_lung else limits.target_percent
            limit = limit if course.beams.is_commissioned else max(limit, limits.generic_percent)
    return StructureCheck(
        name=structure.name,
        role=structure.role,
        volume_cc=structure.volume_cc,
        planned=_figures(planned),
        recalculated=_figures(recalculated),
        difference_percent=difference,
        is_treated=structure.is_treated,
        in_lung=in_lung,
        limit_percent=limit,
    )


def _target_difference_percent(structures: Sequence[StructureCheck]) -> float | None:
    doses = [
        (each.planned.mean_gy * each.volume_cc, each.recalculated.mean_gy * each.volume_cc)
        for each in structures
        if each.is_treated and each.planned and each.recalculated
    ]
    planned, recalculated = np.sum(doses, axis=0) if doses else (0, 0)
    return float(100 * (recalculated / planned - 1)) if planned else None


def _goal(
    goal: DoseGoal, name: str, planned: Dvh | None, recalculated: Dvh | None, prescription_gy: float
) -> GoalCheck:
    values = [goal.value(dvh, prescription_gy) if dvh else None for dvh in (planned, recalculated)]
    met = [None if value is None else goal.is_met(value) for value in values]
    return GoalCheck(
        structure=name,
        goal=goal.text,
        unit=goal.unit,
        planned=values[0],
        recalculated=values[1],
        planned_met=met[0],
        recalculated_met=met[1],
    )


def _missed(
    goal: DoseGoal, check: GoalCheck, dvh: Dvh, prescription_gy: float, margin_percent: float
) -> Iterator[DoseFinding]:
    """Plans are made to only just meet their goals, so a miss counts once it is more than two engines may differ."""
    factors = 1 - margin_percent / 100, 1 + margin_percent / 100
    if not any(goal.is_met(goal.value(dvh, prescription_gy, factor)) for factor in factors):
        unit = "%" if goal.unit == "%" else f" {goal.unit}"
        message = (
            f"{check.structure} meets {goal.text} as planned, with {check.planned:.1f}{unit}, "
            f"and misses it when recalculated, with {check.recalculated:.1f}{unit}."
        )
        yield DoseFinding(
            code="goal", subject=f"{check.structure}: {goal.text}", level="tolerance", message=message
        )


def _doubts(course: Recalculation) -> Iterator[DoseFinding]:
    for doubt in course.patient.doubts:
        yield DoseFinding(code="patient", subject="", level="tolerance", message=doubt)
    if course.planned_gy is not None:
        dose_gy = np.where(course.patient.medium.body, course.dose.gy, 0)
        if (share := np.isnan(course.planned_gy[dose_gy >= dose_gy.max() / 2]).mean()) > _UNCOVERED_SHARE:
            message = (
                f"The planned dose's grid leaves out {share:.0%} of the high dose, which is not compared."
            )
            yield DoseFinding(code="coverage", subject="", level="tolerance", message=message)


def _notes(course: Recalculation, check: PlanCheck, is_cropped: bool) -> Iterator[str]:
    # A generic beam's own error can be as large as one fraction in ten.
    least_percent = check.limits.target_percent if check.is_commissioned else 2 * check.limits.generic_percent
    if abs(difference := check.target_difference_percent or 0) > least_percent:
        # This explains a failure and never excuses one: the number of fractions may be what is wrong.
        held = check.fractions / (1 + difference / 100 or np.inf)
        if round(held) not in (0, check.fractions) and abs(held - round(held)) < 0.1:
            yield (
                f"The plan has {check.fractions} fractions, and the planned dose is about that of {round(held)}. "
                "Check the number of fractions, and that the dose was exported for the whole course."
            )
    stated_gy = [each.dose_gy for each in course.plan.doses if each.is_target]
    if stated_gy and course.anatomy and check.prescription_gy not in stated_gy:
        yield (
            f"The plan prescribes {max(stated_gy):g} Gy, but no target's mean dose is near that. "
            f"The highest, {check.prescription_gy:g} Gy, stands for the prescription."
        )
    if is_cropped:
        yield f"More than {BEYOND_BEAMS_MM:g} mm beyond the beams, histograms take the recalculated dose as zero."
