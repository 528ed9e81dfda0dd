"""The job that tunes a beam's leaf gap on stored plans, which makes a new version of it."""

from dataclasses import replace
from functools import partial

import numpy as np

from apps.beams import sources
from apps.beams.cards import TunedOn, bundle_for, overlays_in
from apps.beams.evidence import BeamEvidence
from apps.beams.options import TuningRequest
from apps.beams.selectors import beam_versions, ct_calibration_in_force
from apps.imaging.selectors import anatomy_with_densities, planned_course
from apps.plans.models import Plan
from apps.plans.selectors import reread
from apps.registry.selectors import bundle_of
from apps.scans.selectors import catalogue
from ml_engine.beams.model import BeamModel
from ml_engine.bundles import Bundle
from ml_engine.commissioning.curves import curves_of
from ml_engine.commissioning.leaf_gap import tune_gap
from ml_engine.commissioning.procedure import SHIPPED_GAP, wedge_names
from ml_engine.commissioning.results import Overlay, Validation
from ml_engine.commissioning.validation import compare_curves
from ml_engine.dose_check.beam_choice import choose_beams
from ml_engine.dose_check.recalculation import Recalculation, recalculate, shot_of
from ml_engine.errors import InputError
from ml_engine.patient.grid import Grid
from ml_engine.progress import Progress

HIGH_DOSE = 0.7  # of the planned maximum


def tune_beam(request: TuningRequest, progress: Progress) -> Bundle:
    parent = BeamEvidence(beam_versions().get(pk=request.version))
    plans = Plan.objects.select_related("structure_set__file", "patient").in_bulk(request.plans)
    measured_gy = request.measured_gy or (None,) * len(request.plans)
    ratios = [
        partial(_ratio, plans[pk], dose_gy) for pk, dose_gy in zip(request.plans, measured_gy, strict=True)
    ]
    beam, result = tune_gap(parent.beam, ratios, progress)
    name = f"{parent.beam.name.partition(', gap ')[0]}, gap {result.after_mm:g} mm"
    beam = beam.model_copy(update={"name": name})
    origin = replace(
        parent.origin,
        tuning=TunedOn(request.version, request.plans, request.measured_gy, result),
        notes=tuple(note for note in parent.origin.notes if not note.startswith(SHIPPED_GAP)),
    )
    return bundle_for(beam, *_validation(beam, parent), origin, simulated=parent.version.simulated)


def _validation(beam: BeamModel, parent: BeamEvidence) -> tuple[Validation, tuple[Overlay, ...]]:
    """The gap moves only the edges that leaves make, so fields that the jaws shaped need no new calculation."""
    if not parent.origin.by_leaves:
        return parent.validation, overlays_in(bundle_of(parent.version))
    files = sources.files_of(sources.scans_as_they_were(parent.origin.sets))
    curves = curves_of(
        files, beam.energy, beam.mlc, wedges=wedge_names(beam), by_leaves=True, catalogue=catalogue()
    )
    held_out = {one.field_mm for one in parent.validation if one.is_held_out}
    agreements, overlays = zip(*compare_curves(beam, curves.used, held_out), strict=True)
    return replace(parent.validation, curves=agreements), overlays


def _ratio(plan: Plan, measured_gy: float | None, beam: BeamModel) -> float:
    """This beam's dose for a plan over the measured dose, or with None, over the planned one."""
    try:
        course = _recalculated(plan, beam, with_planned=measured_gy is None)
        return _isocentre_gy(course) / measured_gy if measured_gy else _high_dose_ratio(course)
    except InputError as error:
        raise InputError(f"Plan {plan.pk} cannot be tuned on: {str(error).rstrip('.')}.") from error


def _recalculated(plan: Plan, beam: BeamModel, *, with_planned: bool) -> Recalculation:
    """The CT is read anew each time, so that ten plans take no more memory than one."""
    if not (plan.structure_set and plan.structure_set.anatomy_id):
        raise InputError("its CT and structures have not arrived")
    beams = choose_beams(rt_plan := reread(plan), [beam])
    if not beams.is_commissioned:
        raise InputError("it has a beam of another energy or MLC")
    anatomy = anatomy_with_densities(plan.structure_set)
    planned = planned_course(plan.patient, rt_plan, anatomy.position)[0] if with_planned else None
    scanner = (anatomy.scanner.name, anatomy.scanner.kvp) if anatomy.scanner else ("", None)
    return recalculate(
        rt_plan, anatomy, beams, planned=planned, calibration=ct_calibration_in_force(*scanner).curve
    )


def _high_dose_ratio(course: Recalculation) -> float:
    assert course.planned_gy is not None
    planned_gy = np.nan_to_num(course.planned_gy) * course.patient.medium.body
    high = planned_gy >= HIGH_DOSE * planned_gy.max()
    return float(course.dose.gy[high].mean() / planned_gy[high].mean())


def _isocentre_gy(course: Recalculation) -> float:
    """One fraction's dose at the isocentre."""
    shots = (shot_of(beam, course.beams, course.patient.position) for beam in course.plan.beams)
    isocentres_mm = {tuple(irradiation.isocentre_mm) for _, irradiation in shots}
    if len(isocentres_mm) > 1 or len(course.fractions) > 1:
        raise InputError("it has several isocentres or fraction groups, so one dose does not stand for it")
    z_mm, y_mm, x_mm = isocentres_mm.pop()
    point = Grid((1, 1, 1), course.grid.spacing_mm, (z_mm, y_mm, x_mm))
    return float(course.dose.on(point).item()) / sum(course.fractions.values())
