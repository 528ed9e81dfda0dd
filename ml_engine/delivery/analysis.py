"""Check one delivered field."""

from dataclasses import replace

import numpy as np

from ml_engine.criteria import Criteria
from ml_engine.delivery import against_plan, tracking
from ml_engine.delivery.agreement import SampledFluence, failing_mm2, fluence_pass_rate
from ml_engine.delivery.complexity import complexity
from ml_engine.delivery.field_analysis import FieldAnalysis
from ml_engine.delivery.findings import findings
from ml_engine.delivery.limits import Limits, default_limits
from ml_engine.delivery.maps import FluenceGrid
from ml_engine.delivery.model import BeamInGroup, DynamicWedge, LogField, PlanBeam, angle_difference
from ml_engine.delivery.results import PlanComparison
from ml_engine.delivery.technique import technique
from ml_engine.delivery.wedges import swept_wedge


def analyse(field: LogField, beam: PlanBeam | None = None, limits: Limits | None = None) -> FieldAnalysis:
    """Check a logged field against its own expected values, and against its plan's beam.

    ``beam`` is the plan's beam, if linked. ``limits`` default to those of the technique and log format.
    """
    logged_mu = field.meter == "mu"
    groups = against_plan.groups_delivered(field, beam) if beam else []
    if beam:
        field, beam = against_plan.with_group(field, beam, groups)
    mu_known, delivered = field.meter == "mu", field.delivered
    whole_mu = (field.beam_mu or (beam.delivery.total_mu if beam else None)) if mu_known else 1.0

    # Where one of the two meters never moved, the other orders the samples.
    expected = field.planned if field.planned.total_mu > 0 else replace(field.planned, mu=delivered.mu)
    weighed = replace(
        field, delivered=delivered if delivered.total_mu > 0 else replace(delivered, mu=expected.mu)
    )
    if whole_mu and not field.stops_early:
        expected = expected.scaled_to(whole_mu - field.start_mu)
    kind = technique(expected)
    limits = limits or default_limits(kind, field.log_format)

    maps = part_maps = log_gamma = part_gamma = comparison = None
    metrics = {}
    if not (reason := _missing(field, beam)):
        metrics = complexity(expected, beam.dose_gy if beam and not field.is_partial else None)
        grid = FluenceGrid.around(expected, delivered, *([beam.delivery] if beam else []))
        planned = SampledFluence(expected, grid, fineness=4 if metrics["small_aperture_5mm"] > 0.8 else 1)
        actual = planned.of(delivered)
        log_gamma = part_gamma = fluence_pass_rate(planned, actual, limits.criteria)
        comparison = _compare(field, beam, planned, actual, limits.criteria) if beam else None
        part_maps = planned, actual
        if whole_mu and (field.interrupted or field.start_mu):
            # Without the plan, the rest of the beam is taken to be shaped like the part that was seen.
            has_shape = beam and "dynamic wedge" not in beam.modifiers
            planned = planned.of(beam.delivery if beam and has_shape else expected.scaled_to(whole_mu))
            log_gamma = fluence_pass_rate(planned, actual, limits.criteria)
        maps = planned, actual
        if field.truncated:
            reason = "the log ends before the beam does"
        elif part_gamma is None:
            reason = "the log shows no opening between its leaves and jaws"

    # A Dynalog holds one value for jaws and angles. A TRF has no X jaws, and no expected MU but its total.
    x1, x2, y1, y2, gantry, collimator = tracking.axis_errors(weighed.planned, weighed.delivered)
    couch = tracking.couch_error_deg(weighed.planned, weighed.delivered)
    jaws = {
        "trajectory": {"X1": x1, "X2": x2, "Y1": y1, "Y2": y2},
        "trf": {"Y1": y1, "Y2": y2},
        "dynalog": {},
    }
    has_mu_error = logged_mu and (field.log_format == "trajectory" or (whole_mu and not field.stops_early))
    held = tracking.holds(weighed)
    result = FieldAnalysis(
        field=field,
        technique=kind,
        limits=limits,
        not_assessed=reason,
        notes=_notes(field, beam, groups, mu_known and not logged_mu),
        planned_mu=whole_mu if mu_known else None,
        delivered_mu=delivered.total_mu if mu_known else None,
        mu_from_plan=mu_known and not logged_mu,
        mu_error_percent=100 * (delivered.total_mu / expected.total_mu - 1) if has_mu_error else None,
        maps=maps,
        part_maps=part_maps,
        log_gamma=log_gamma,
        part_gamma=part_gamma,
        leaves=tracking.leaf_errors(weighed, kind),
        jaw_errors_mm=jaws[field.log_format],
        gantry_error_deg=gantry if logged_mu else None,
        collimator_error_deg=collimator if logged_mu else None,
        couch_error_deg=couch if field.log_format == "trajectory" else None,
        holds=held.count,
        held_s=held.seconds,
        complexity={key: value for key, value in metrics.items() if mu_known or not key.startswith("mu")},
        plan=comparison,
        fraction_groups=tuple(group.fraction_group for group in groups),
    )
    return replace(result, findings=findings(result))


def _missing(field: LogField, beam: PlanBeam | None) -> str:
    """Why no fluence can be made, or "" if one can."""
    if field.meter == "gantry":
        if beam:
            return "the logged arc is not the linked beam's arc"
        return "needs its plan, since a Dynalog of an arc does not record the dose"
    return ""


def _notes(
    field: LogField, beam: PlanBeam | None, groups: list[BeamInGroup], mu_from_plan: bool
) -> tuple[str, ...]:
    notes = []
    if mu_from_plan:
        notes.append("A Dynalog records no MU: these are the plan's.")
    elif field.meter == "fraction":
        notes.append("A Dynalog records no MU: the fluence is per 1 MU.")
    if len({group.mu for group in groups}) > 1:
        listed = " and ".join(
            f"{group.mu:.1f} MU in fraction group {group.fraction_group}" for group in groups
        )
        notes.append(f"The beam has {listed}, and the log cannot tell which it was set to.")
    if not field.mlc_known:
        notes.append("A Dynalog does not name its MLC: the leaf widths are those of a Millennium 120.")
    if beam and (left_out := [name for name in beam.modifiers if name != "dynamic wedge"]):
        notes.append(f"The fluence leaves out the beam's {' and '.join(left_out)}.")
    if beam and "dynamic wedge" in beam.modifiers and field.log_format != "trajectory":
        notes.append("This log does not follow the jaws, so the dynamic wedge is not checked.")
    if beam and _turns_couch(beam):
        if field.planned.couch_deg is None:
            notes.append("The log does not record the couch angle, so the plan's is not checked.")
        elif not field.couch_sense_known:
            notes.append("The log shows how far the couch was turned, but not which way.")
    return tuple(notes)


def _turns_couch(beam: PlanBeam) -> bool:
    couch_deg = beam.delivery.couch_deg
    return couch_deg is not None and bool(np.abs(angle_difference(couch_deg, np.zeros(1))).max() > 0.5)


def _compare(
    field: LogField, beam: PlanBeam, planned: SampledFluence, actual: SampledFluence, criteria: Criteria
) -> PlanComparison:
    plan, expected = beam.delivery, planned.delivery
    if field.is_partial:
        part = plan.between(field.start_mu, field.start_mu + expected.total_mu)
        plan = part if part.total_mu > 0 else plan
    planned, actual = (one.of(against_plan.as_planned(one.delivery, beam)) for one in (planned, actual))
    reference = planned.of(plan)
    peak = reference.fluence.values.max()
    worst = np.abs(planned.fluence.values - reference.fluence.values).max()
    slack = against_plan.METER_SLACK[field.log_format]
    leaf_mm, jaw_mm, gantry_deg, collimator_deg = against_plan.differences(planned.delivery, plan, slack)
    # Only a trajectory log follows a wedge's jaw, which waits until late in the beam.
    follows_jaws = field.log_format == "trajectory"
    is_wedged = "dynamic wedge" in beam.modifiers
    field, log_wedge = replace(field, planned=expected), None
    if follows_jaws and (is_wedged or not np.ptp(beam.delivery.jaws_mm, axis=0).any()):
        log_wedge = swept_wedge(field, field.energy or beam.energy)
    return PlanComparison(
        plan_mu=beam.delivery.total_mu if field.meter == "mu" else None,
        gamma=fluence_pass_rate(reference, actual, criteria),
        fluence_percent=float(100 * worst / peak) if peak else None,
        # Other formats record too coarsely for a small patch to mean anything.
        differing_mm2=failing_mm2(reference, planned, criteria) if field.log_format == "trajectory" else None,
        leaf_mm=leaf_mm,
        jaw_mm=jaw_mm,
        gantry_deg=gantry_deg,
        collimator_deg=collimator_deg,
        couch_deg=against_plan.couch_difference_deg(field, plan),
        other_mlc=against_plan.has_other_mlc(expected, plan),
        plan_energy=beam.energy,
        log_energy=field.energy,
        wedge_missing=bool(is_wedged and not log_wedge and follows_jaws and not field.stops_early),
        plan_wedge=(beam.dynamic_wedge or DynamicWedge()) if is_wedged else None,
        log_wedge=log_wedge,
    )
