"""Complete a log's field from its plan's beam, and compare the two."""

from dataclasses import replace

import numpy as np

from ml_engine.delivery.model import (
    NO_JAW_MM,
    BeamInGroup,
    Delivery,
    LogField,
    PlanBeam,
    angle_difference,
    rotation_deg,
)

_COMPARED_STEPS = 200
_ARC_SLACK_DEG = 1.5  # a whole arc's rows begin and end a little inside it
_FIT_MM = 3.0
_SAME_BOUNDARY_MM = 0.5
# A Dynalog reads the dose a row or two late, and a TRF in tenths of an MU.
METER_SLACK = {"trajectory": 0.0, "trf": 0.0025, "dynalog": 0.01}


def groups_delivered(field: LogField, beam: PlanBeam) -> list[BeamInGroup]:
    """The beam's fraction groups that the field may be a delivery of, told by the MU that the linac was set to."""
    groups = list(beam.groups)
    if len(groups) == 1 or field.meter != "mu":
        return groups
    reached_mu = field.start_mu + field.planned.total_mu
    if not field.beam_mu and field.stops_early:
        return [group for group in groups if group.mu > reached_mu] or groups
    set_mu = field.beam_mu or reached_mu
    least_mu = min(abs(group.mu - set_mu) for group in groups)
    if least_mu > 1 and not field.start_mu:  # a TRF that resumes a beam states only the MU that were left
        resumed = [one for one in groups if with_plan(field, beam.in_group(one.fraction_group)).start_mu]
        if resumed:
            return resumed
    return [group for group in groups if abs(group.mu - set_mu) < least_mu + 0.01]


def with_group(field: LogField, beam: PlanBeam, groups: list[BeamInGroup]) -> tuple[LogField, PlanBeam]:
    """The completed field, and the beam as the field's fraction group gives it.

    Where a Dynalog could have given either of two MU, both stay per 1 MU rather than take a guess.
    """
    beam = beam.in_group(groups[0].fraction_group)
    if field.meter == "mu" or len({group.mu for group in groups}) == 1:
        return with_plan(field, beam), beam
    beam = replace(beam, delivery=beam.delivery.scaled_to(1))
    field = with_plan(field, beam)
    return replace(field, meter="fraction", beam_mu=None) if field.meter == "mu" else field, beam


def with_plan(field: LogField, beam: PlanBeam) -> LogField:
    """The field with what its log lacks, taken from the plan: leaf widths, MU, dose by angle."""
    plan = beam.delivery
    if not field.mlc_known:
        field = _with_leaves_of(field, plan)
    if field.meter == "fraction":
        field = _with_mu(field, (field.start_mu + field.delivered.mu) * plan.total_mu, plan)
    elif field.meter == "gantry":
        field = _with_dose_by_angle(field, plan)
    elif field.log_format == "trf" and not field.stops_early:
        # A TRF does not say that it resumes a beam, but then it starts where the plan has that much left.
        start_mu = plan.total_mu - field.delivered.total_mu
        if start_mu > 1 and _misfit(field.planned, plan, start_mu) < _FIT_MM < _misfit(
            field.planned, plan, 0
        ):
            field = replace(field, start_mu=start_mu, beam_mu=plan.total_mu)
    return field


def _with_mu(field: LogField, mu: np.ndarray, plan: Delivery) -> LogField:
    planned, delivered = (replace(d, mu=mu - mu[0]) for d in (field.planned, field.delivered))
    return replace(
        field, planned=planned, delivered=delivered, meter="mu", beam_mu=plan.total_mu, start_mu=float(mu[0])
    )


def _with_dose_by_angle(field: LogField, plan: Delivery) -> LogField:
    plan_deg, log_deg = rotation_deg(plan.gantry_deg), rotation_deg(field.delivered.gantry_deg)
    way = np.sign(plan_deg[-1])
    if way * log_deg[-1] <= 0:
        return field
    plan_deg, log_deg = (np.maximum.accumulate(way * turned) for turned in (plan_deg, log_deg))
    log_deg += (
        way * (field.delivered.gantry_deg[0] - plan.gantry_deg[0]) + _ARC_SLACK_DEG
    ) % 360 - _ARC_SLACK_DEG
    mu = np.interp(log_deg, plan_deg, plan.mu)
    if log_deg[-1] > plan_deg[-1] + _ARC_SLACK_DEG or mu[-1] <= mu[0]:
        return field
    interrupted = bool(log_deg[-1] < plan_deg[-1] - _ARC_SLACK_DEG)
    if log_deg[0] < _ARC_SLACK_DEG:
        mu[0] = 0
    if not interrupted:
        mu[-1] = plan.total_mu
    return replace(_with_mu(field, mu, plan), interrupted=interrupted)


def _with_leaves_of(field: LogField, plan: Delivery) -> LogField:
    """Take the leaf widths from the plan, since a Dynalog gives only the number of its leaves."""
    if _pairs(plan) != _pairs(field.planned):
        return field
    planned, delivered = (
        replace(d, layers=(replace(d.layers[0], boundaries_mm=plan.layers[0].boundaries_mm),))
        for d in (field.planned, field.delivered)
    )
    return replace(field, planned=planned, delivered=delivered, mlc_known=True)


def _pairs(delivery: Delivery) -> list[int]:
    return [len(layer.boundaries_mm) - 1 for layer in delivery.layers]


def has_other_mlc(logged: Delivery, plan: Delivery) -> bool:
    """Whether the leaves differ in number or width, ignoring the outer boundaries, which planning systems alter."""
    if not plan.layers:
        return False
    return _pairs(logged) != _pairs(plan) or any(
        np.abs(ours.boundaries_mm - theirs.boundaries_mm)[1:-1].max(initial=0) > _SAME_BOUNDARY_MM
        for ours, theirs in zip(logged.layers, plan.layers, strict=True)
    )


def couch_difference_deg(field: LogField, plan: Delivery) -> float | None:
    """The 90th percentile of the couch angle's difference from the plan, or None unless both state one."""
    logged_deg, planned_deg = (d.at_even_mu(_COMPARED_STEPS).couch_deg for d in (field.planned, plan))
    if logged_deg is None or planned_deg is None:
        return None
    senses = (1,) if field.couch_sense_known else (1, -1)
    apart_deg = (np.abs(angle_difference(sense * logged_deg, planned_deg)) for sense in senses)
    return float(min(np.quantile(one, 0.9) for one in apart_deg))


def _misfit(expected: Delivery, plan: Delivery, start_mu: float) -> float:
    leaf_mm = differences(expected, plan.between(start_mu, start_mu + expected.total_mu))[0]
    return np.inf if leaf_mm is None else leaf_mm


def as_planned(expected: Delivery, beam: PlanBeam) -> Delivery:
    """Hold a dynamic wedge's jaws at their widest, since that is how a plan states them."""
    if "dynamic wedge" not in beam.modifiers or np.ptp(beam.delivery.jaws_mm, axis=0).any():
        return expected
    widest_mm = np.where(
        [True, False, True, False], expected.jaws_mm.min(axis=0), expected.jaws_mm.max(axis=0)
    )
    return replace(expected, jaws_mm=np.tile(widest_mm, (len(expected.mu), 1)))


def differences(
    expected: Delivery, plan: Delivery, slack: float = 0.0
) -> tuple[float | None, float, float, float]:
    """The differences of leaves, jaws, gantry and collimator, at equal fractions of the MU.

    Each is the worst axis's 90th percentile: at a step between segments, the least difference in MU sets one
    segment against the next. A change that this passes over shows in the fluence. ``slack`` is the fraction
    of the MU by which the log's meter may run ahead or behind.
    """
    ours, fractions = (
        expected.at_even_mu(_COMPARED_STEPS),
        (np.arange(_COMPARED_STEPS) + 0.5) / _COMPARED_STEPS,
    )
    shifts = (0, -slack, slack) if slack else (0,)
    theirs = [plan.at(plan.index_at((fractions + shift) * plan.total_mu)) for shift in shifts]

    def typical(apart: list[np.ndarray]) -> float:
        least = np.maximum(np.maximum(np.min(apart, axis=0), -np.max(apart, axis=0)), 0)
        return float(np.sort(least, axis=0)[int(0.9 * _COMPARED_STEPS)].max())

    leaf_mm = None
    if plan.layers and _pairs(ours) == _pairs(plan):
        leaf_mm = 0.0
        x1, x2, y1, y2 = theirs[0].jaws_mm.T[:, :, None]
        for a, *others in zip(ours.layers, *(d.layers for d in theirs), strict=True):
            b = others[0]
            exposed = np.minimum(y2, b.boundaries_mm[1:]) - np.maximum(y1, b.boundaries_mm[:-1]) > 0.5
            # Where a closed pair parks, and how far a leaf hides behind a jaw, is up to the linac.
            exposed &= (a.x2_mm - a.x1_mm > 0.6) | (b.x2_mm - b.x1_mm > 0.6)
            for bank in ("x1_mm", "x2_mm"):
                mine, *planned = (np.clip(getattr(layer, bank), x1, x2) for layer in (a, *others))
                leaf_mm = max(leaf_mm, typical([(mine - other) * exposed for other in planned]))
    # An Agility head has no X jaws and a Halcyon none at all, whatever their plans say.
    unlogged, unplanned = ((np.abs(d.jaws_mm) == NO_JAW_MM).all(axis=0) for d in (expected, plan))
    compared = ~(unlogged & unlogged[:2].all() | unplanned)
    return (
        leaf_mm,
        typical([(ours.jaws_mm - d.jaws_mm) * compared for d in theirs]),
        typical([angle_difference(ours.gantry_deg, d.gantry_deg) for d in theirs]),
        typical([angle_difference(ours.collimator_deg, d.collimator_deg) for d in theirs]),
    )
