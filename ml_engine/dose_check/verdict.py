"""Which of a plan check's figures are beyond their limits, and the verdict in words."""

import math
from collections.abc import Iterator

from ml_engine.criteria import floored
from ml_engine.dose_check.results import DoseFinding, PlanCheck, Verdict, signed

OTHER_CALIBRATION = (
    "The generic beam assumes 1 cGy/MU at the depth of the maximum, at SSD 1000 mm. If the linac's other plans "
    "differ alike, another calibration is the likely cause: fit the linac's own beam."
)


def findings_of(check: PlanCheck) -> Iterator[DoseFinding]:
    targets = [each for each in check.structures if each.is_treated]
    for target in sorted(targets, key=lambda each: -abs(each.difference_percent or 0)):
        if words := _beyond(target.difference_percent, target.limit_percent):
            message = f"The recalculated mean dose of {_named(target.name)} is {words}."
            yield DoseFinding(code="target_mean", subject=target.name, level="action", message=message)
        elif check.gammas and target.limit_percent is None:
            message = f"The two doses do not both cover {_named(target.name)}, so its mean is not compared."
            yield DoseFinding(code="coverage", subject=target.name, level="tolerance", message=message)
    limits = check.limits
    if (
        check.is_commissioned
        and check.shift_mm
        and (apart_mm := math.hypot(*check.shift_mm)) > limits.shift_mm
    ):
        x_mm, y_mm, z_mm = check.shift_mm
        message = (
            f"The recalculated dose lies {apart_mm:.1f} mm from the planned one (x {x_mm:+.1f}, y {y_mm:+.1f}, "
            f"z {z_mm:+.1f}), beyond the limit of {limits.shift_mm:g} mm. Check the isocentre."
        )
        yield DoseFinding(code="shift", subject="", level="action", message=message)
    if (
        check.is_commissioned
        and check.gammas
        and (rate := check.gammas[0].pass_rate) < limits.gamma_tolerance
    ):
        is_action = rate < limits.gamma_action
        limit = (
            f"action limit of {limits.gamma_action:g}%"
            if is_action
            else f"tolerance of {limits.gamma_tolerance:g}%"
        )
        message = f"Only {floored(rate)}% of points pass gamma ({limits.gamma}), under the {limit}."
        yield DoseFinding(
            code="gamma", subject="", level="action" if is_action else "tolerance", message=message
        )
    for beam in check.beams:
        if words := _beyond(beam.difference_percent, beam.limit_percent):
            message = f"The recalculated point dose of beam {beam.number} is {words}."
            yield DoseFinding(code="beam_point", subject=str(beam.number), level="action", message=message)


def verdict_of(check: PlanCheck, *, by_generic_beam: bool = False) -> tuple[Verdict, str]:
    """The verdict and its sentence, for a check whose findings are in order."""
    if check.findings and (check.gammas or check.findings[0].level == "action"):
        first, more = check.findings[0], len(check.findings) - 1
        rest = (
            "" if not more else f" There {'is 1 more finding' if more == 1 else f'are {more} more findings'}."
        )
        if by_generic_beam and first.code in ("target_mean", "beam_point"):
            rest += f" {OTHER_CALIBRATION}"
        return first.level, first.message + rest
    if not check.gammas:
        where = "in a water cylinder" if check.in_water else "on the patient's CT"
        return (
            "not_compared",
            f"The dose was calculated {where}, and there is no planned dose to compare it with.",
        )
    figures = (
        f"the target's mean dose differs by {signed(check.target_difference_percent or 0)}, "
        f"and {floored(check.gammas[0].pass_rate)}% of points pass gamma ({check.limits.gamma})"
    )
    if check.is_commissioned:
        return "passed", f"The recalculated dose agrees with the planned dose: {figures}."
    return "unverified", f"A generic beam finds no gross error, but cannot verify the plan: {figures}."


def _beyond(percent: float | None, limit_percent: float | None) -> str:
    if percent is None or limit_percent is None or abs(percent) <= limit_percent:
        return ""
    side = "above" if percent > 0 else "below"
    return f"{abs(percent):.1f}% {side} the planned one, beyond the limit of {limit_percent:g}%"


def _named(name: str) -> str:
    return f"“{name}”"
