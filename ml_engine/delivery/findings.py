"""Put a field's errors into words, where they pass its limits."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ml_engine.delivery.field_analysis import FieldAnalysis
from ml_engine.delivery.results import BANKS, Finding, PlanComparison

_PLAN_MU_FLOOR = 0.55  # some linacs take whole MU
_WEDGE_STEEPNESS = 1.12  # of its tangent; a linac's neighbouring wedges are at least 1.24 apart


def findings(analysis: FieldAnalysis) -> tuple[Finding, ...]:
    """Every limit that the field exceeds: action levels first, and causes before the gamma that they lower."""
    found = [finding for rule in (_parts, _plan, _mu, _leaves, _axes, _gamma) for finding in rule(analysis)]
    return tuple(sorted(found, key=lambda finding: finding.level != "action"))


def _over(
    code: str, value: float, tolerance: float, action: float, unit: str, words: str
) -> Iterator[Finding]:
    if abs(value) > tolerance:
        yield _finding(
            code, "action" if abs(value) > action else "tolerance", value, tolerance, action, unit, words
        )


def _under(code: str, rate: float | None, a: FieldAnalysis, words: str) -> Iterator[Finding]:
    tolerance, action = a.limits.gamma_tolerance_percent, a.limits.gamma_action_percent
    if rate is not None and rate < tolerance:
        words = f"Only {rate:.1f}% of the delivered fluence agrees with {words} at {a.criteria.label}"
        yield _finding(code, "action" if rate < action else "tolerance", rate, tolerance, action, "%", words)


def _finding(
    code: str,
    level: Literal["tolerance", "action"],
    value: float,
    tolerance: float,
    action: float,
    unit: str,
    words: str,
) -> Finding:
    limit, name = (action, "action level") if level == "action" else (tolerance, "tolerance")
    return Finding(code, level, f"{words} ({name} {limit:g}{unit}).", float(value), limit)


def _parts(a: FieldAnalysis) -> Iterator[Finding]:
    field = a.field

    def amount(value: float) -> str:
        if field.meter != "mu":
            return f"{value:.0%} of its dose"
        return f"{value:.1f} of {a.planned_mu:.1f} MU" if a.planned_mu else f"{value:.1f} MU"

    if field.interrupted:
        end = field.start_mu + field.delivered.total_mu
        yield Finding(
            "interrupted", "action", f"The beam was interrupted at {amount(end)}.", end, a.planned_mu
        )
    if field.start_mu:
        words = f"This log resumes a beam that had already given {amount(field.start_mu)}."
        yield Finding("resumed", "tolerance", words, field.start_mu)
    if count := field.beams_not_started:
        words = f"The sequence ended with {count} of its beams not started."
        yield Finding("beams_not_started", "action", words, count, 0)


def _mu(a: FieldAnalysis) -> Iterator[Finding]:
    if a.mu_error_percent is None or a.delivered_mu is None:
        return
    limits, error = a.limits, a.mu_error_percent
    due_mu = a.delivered_mu / (1 + error / 100) if a.delivered_mu else a.field.planned.total_mu
    if abs(a.delivered_mu - due_mu) > limits.mu_floor:
        way = "high" if error > 0 else "low"
        words = f"{a.delivered_mu:.1f} MU were delivered for {due_mu:.1f} planned, {abs(error):.1f}% {way}"
        yield from _over("mu", error, limits.mu_tolerance_percent, limits.mu_action_percent, "%", words)


def _leaves(a: FieldAnalysis) -> Iterator[Finding]:
    limits = a.limits
    for index, layer in enumerate(a.leaves, 1):
        if np.isnan(layer.rms_mm).all():
            continue
        where = f" in layer {index}" if len(a.leaves) > 1 else ""
        for bank, offset_mm in zip(BANKS, np.nanmean(layer.mean_mm, axis=1), strict=True):
            way = "open" if offset_mm > 0 else "closed"
            words = f"Leaf bank {bank}{where} stood {abs(offset_mm):.2f} mm too far {way}"
            levels = limits.bank_offset_tolerance_mm, limits.bank_offset_action_mm
            yield from _over("bank_offset", offset_mm, *levels, " mm", words)
        # Where the RMS limit is tight, it has already said this.
        offsets_mm = np.abs(layer.mean_mm) * (layer.rms_mm <= limits.leaf_rms_tolerance_mm)
        for code, values, tolerance, action, what in (
            ("leaf_offset", offsets_mm, limits.leaf_offset_mm, np.inf, "a mean"),
            ("leaf_rms", layer.rms_mm, limits.leaf_rms_tolerance_mm, limits.leaf_rms_action_mm, "an RMS"),
            (
                "leaf_p95",
                layer.p95_mm,
                limits.leaf_p95_tolerance_mm,
                limits.leaf_p95_action_mm,
                "a 95th percentile",
            ),
        ):
            if count := int((values > tolerance).sum()):
                side, pair = np.unravel_index(np.nanargmax(values), values.shape)
                worst = f", the worst of {count} leaves over tolerance," if count > 1 else ""
                leaf = f"Leaf {pair + 1} of bank {BANKS[side]}{where}{worst}"
                words = f"{leaf} had {what} error of {values[side, pair]:.2f} mm"
                yield from _over(code, values[side, pair], tolerance, action, " mm", words)


def _axes(a: FieldAnalysis) -> Iterator[Finding]:
    limits = a.limits
    for jaw, error_mm in a.jaw_errors_mm.items():
        words = f"Jaw {jaw} had an RMS error of {error_mm:.1f} mm"
        yield from _over("jaw", error_mm, limits.jaw_tolerance_mm, limits.jaw_action_mm, " mm", words)
    for axis, error_deg in (
        ("gantry", a.gantry_error_deg),
        ("collimator", a.collimator_error_deg),
        ("couch", a.couch_error_deg),
    ):
        if error_deg is not None:
            words = f"The {axis} had an RMS error of {error_deg:.2f}°"
            yield from _over(axis, error_deg, limits.angle_tolerance_deg, limits.angle_action_deg, "°", words)
    words = f"The beam was held {a.holds} times, for {a.held_s:.1f} s in all"
    yield from _over("holds", a.holds, limits.holds_tolerance, np.inf, "", words)


def _gamma(a: FieldAnalysis) -> Iterator[Finding]:
    own = list(_under("log_gamma", a.part_gamma, a, "the expected fluence"))
    yield from own or _under("plan_gamma", a.plan.gamma if a.plan else None, a, "the stored plan")


def _plan(a: FieldAnalysis) -> Iterator[Finding]:
    if not (plan := a.plan):
        return
    named = list(_plan_settings(a, plan))
    yield from named
    if not named and plan.differing_mm2:  # a change too brief to show in any one axis
        area, limit = plan.differing_mm2, a.limits.plan_area_mm2
        words = f"The linac aimed for a fluence that differs from the stored plan's over {area:.0f} mm²"
        yield from _over("plan_fluence", area, limit, limit, " mm²", words)


def _plan_settings(a: FieldAnalysis, plan: PlanComparison) -> Iterator[Finding]:
    limits = a.limits
    if plan.other_mlc:
        yield Finding(
            "plan_mlc", "action", "The linac's leaves differ from the stored plan's in number or width."
        )
    if words := _wedge_difference(plan):
        yield Finding("plan_wedge", "action", words)
    if a.planned_mu and plan.plan_mu and abs(a.planned_mu - plan.plan_mu) > _PLAN_MU_FLOOR:
        words = f"The linac was set to {a.planned_mu:.1f} MU, but the stored plan has {plan.plan_mu:.1f}"
        error = 100 * (a.planned_mu / plan.plan_mu - 1)
        yield from _over("plan_mu", error, limits.mu_tolerance_percent, limits.mu_action_percent, "%", words)
    for code, value, limit, unit, what in (
        ("plan_leaves", plan.leaf_mm, limits.plan_position_mm, " mm", "leaf positions"),
        ("plan_jaws", plan.jaw_mm, limits.plan_position_mm, " mm", "jaw positions"),
        ("plan_gantry", plan.gantry_deg, limits.plan_angle_deg, "°", "gantry angles"),
        ("plan_collimator", plan.collimator_deg, limits.plan_angle_deg, "°", "collimator angles"),
        ("plan_couch", plan.couch_deg, limits.plan_couch_deg, "°", "a couch angle"),
    ):
        if value is not None:
            words = f"The linac aimed for {what} {value:.1f}{unit} from the stored plan's"
            yield from _over(code, value, limit, limit, unit, words)
    if plan.plan_energy and plan.log_energy and _energy(plan.plan_energy) != _energy(plan.log_energy):
        words = f"The beam's energy was {plan.log_energy}, but the stored plan has {plan.plan_energy}."
        yield Finding("plan_energy", "action", words)


def _wedge_difference(plan: PlanComparison) -> str:
    planned, swept = plan.plan_wedge, plan.log_wedge
    if plan.wedge_missing:
        return "The stored plan has a dynamic wedge, but no jaw swept the field."
    if not swept:
        return ""
    if not planned:
        return "A jaw swept the field, but the stored plan has no dynamic wedge."
    if planned.orientation_deg is not None and planned.orientation_deg % 360 != swept.orientation_deg:
        return (
            f"The dynamic wedge ran in another direction: its orientation was {swept.orientation_deg:g}°, "
            f"but the stored plan has {planned.orientation_deg:g}°."
        )
    if planned.angle_deg and swept.angle_deg is not None:
        steepness = np.tan(np.radians(swept.angle_deg)) / np.tan(np.radians(planned.angle_deg))
        if not 1 / _WEDGE_STEEPNESS <= steepness <= _WEDGE_STEEPNESS:
            return (
                f"The jaw's sweep made a wedge of about {swept.angle_deg:.0f}°, "
                f"but the stored plan has {planned.angle_deg:g}°."
            )
    return ""


def _energy(name: str) -> tuple[str, bool]:
    """An energy's number and whether it is FFF, which is all that systems' spellings agree on."""
    return "".join(filter(str.isdigit, name)), "FFF" in name
