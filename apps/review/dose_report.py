"""The parts of a plan's PDF that are about dose: its check before treatment, and what was delivered."""

from apps.core.pdf import Report, when
from apps.core.templatetags.ui import number
from apps.dose_checks import selectors
from apps.dose_checks.models import CheckVerdict, DeliveredDose, DeliveredVerdict, DoseCheck
from apps.dose_checks.status import status_of
from apps.plans.models import Plan
from apps.predictions.models import floored
from ml_engine.dose_check.delivered_results import Effect
from ml_engine.dose_check.results import DoseFigures, PlanCheck, signed

MOST_CURVES = 10
GENERIC = "A beam model that is not commissioned was used. It can show a gross error, but verifies nothing."
CHANGES = ["Target", "Mean", "D95", "Organ", "Near-maximum, of the prescription"]


def _change(percent: float | None) -> str | None:
    return None if percent is None else signed(percent)


def _limit(percent: float | None) -> str:
    return "Not judged" if percent is None else f"±{percent:g}%"


def _pair(planned: DoseFigures | None, recalculated: DoseFigures | None, name: str) -> str:
    return " / ".join(number(getattr(figures, name, None), 2) for figures in (planned, recalculated))


def _goal(value: float | None, unit: str, is_met: bool | None) -> str:
    return "Not known" if value is None else f"{value:.2f} {unit}, {'met' if is_met else 'not met'}"


def _histograms(report: Report, result: PlanCheck) -> None:
    if not (
        drawn := [one for one in result.structures if one.recalculated and one.role != "body"][:MOST_CURVES]
    ):
        return
    figure = report.figure(58)
    axes, handles = figure.subplots(), []
    for index, one in enumerate(drawn):
        for figures, dashes in ((one.planned, "-"), (one.recalculated, "--")):
            if figures:
                (line,) = axes.plot(
                    figures.curve_gy, figures.curve_percent, dashes, color=f"C{index}", lw=0.9
                )
        handles.append(line)
    axes.set(xlabel="Dose over the course (Gy)", ylabel="Volume (%)", xlim=(0, None), ylim=(0, 102))
    axes.set_title("Solid: planned. Dashed: recalculated.", loc="left", fontsize=7)
    # A name that starts with an underscore would be left out of the legend.
    figure.legend(handles, [f" {one.name[:30]}" for one in drawn], loc="outside right upper", frameon=False)
    report.plot(figure)


def _check_figures(report: Report, check: DoseCheck) -> None:
    result = check.result
    limits = f"tolerance {result.limits.gamma_tolerance:g}%, action {result.limits.gamma_action:g}%"
    gamma = check.gamma_pass_rate
    report.facts(
        [
            ("Checked", when(check.at)),
            ("Beam model", "\n".join(f"{one.energy}: {one.name}" for one in check.beams)),
            ("CT calibration", result.calibration or None),
            (
                "3D gamma",
                None if gamma is None else f"{floored(gamma)}% pass at {check.gamma_criteria} ({limits})",
            ),
            ("Target mean with a 0.5 mm wider leaf gap", _change(check.gap_sensitivity_percent)),
        ]
    )
    for finding in result.findings:
        report.text(finding.message)
    report.text("Each pair of doses is planned / recalculated, in Gy.")
    rows = [
        [
            one.name,
            *(_pair(one.planned, one.recalculated, name) for name in ("mean_gy", "d95_gy", "d0_03cc_gy")),
            *(
                [_change(one.difference_percent), _limit(one.limit_percent)]
                if one.is_treated
                else [None, None]
            ),
        ]
        for one in result.structures
    ]
    report.table(
        ["Structure", "Mean", "D95", "Near-maximum", "Mean differs", "Limit"], rows, [3, 2, 2, 2, 2, 2]
    )
    rows = [
        [
            f"{one.number} {one.name}",
            f"{number(one.planned_gy, 3)} / {number(one.recalculated_gy, 3)}",
            _change(one.difference_percent),
            f"{_limit(one.limit_percent)}: {one.not_judged}".removesuffix(": "),
        ]
        for one in result.beams
    ]
    report.table(["Beam", "Point dose in one fraction", "Differs", "Limit"], rows, [3, 4, 2, 4])
    if result.goals:
        rows = [
            [
                one.structure,
                one.goal,
                _goal(one.planned, one.unit, one.planned_met),
                _goal(one.recalculated, one.unit, one.recalculated_met),
            ]
            for one in result.goals
        ]
        report.table(["Structure", "DVH goal", "Planned", "Recalculated"], rows, [3, 4, 3, 3])
    _histograms(report, result)
    for note in result.notes:
        report.text(note)


def dose_check(report: Report, plan: Plan) -> None:
    status = status_of(plan)
    report.heading("Dose check")
    report.text(f"{status.state.label}. {status.words}")
    for earlier in selectors.checks_of(plan).filter(verdict=CheckVerdict.ACTION):
        if earlier != status.check:
            report.text(f"The check of {when(earlier.at)} failed. {earlier.sentence}")
    if status.check:
        if not status.check.is_commissioned:
            report.notice(GENERIC)
        _check_figures(report, status.check)


def _changes(effect: Effect | None) -> list[str | None]:
    if not effect:
        return [None] * len(CHANGES)
    of_target = [effect.target, signed(effect.mean_percent), signed(effect.d95_percent)]
    return [*of_target, effect.organ or None, _change(effect.near_max_percent)]


def delivered_dose(report: Report, plan: Plan) -> None:
    """Call it only for a plan that has been delivered."""
    report.heading("Delivered dose")
    every = list(selectors.delivered_doses().filter(plan=plan))
    doses = [one for one in every if one.is_current]
    if course := selectors.course_of(plan):
        report.text(course.sentence)
    elif selectors.due().filter(plan=plan, fractions_asked_at__isnull=False).exists():
        report.text("The dose of its newest logs is still being calculated.")
    elif not doses:
        report.text("Not assessed. The dose of its fractions has not been calculated.")
    for one in every:
        if one.state == DeliveredDose.State.TAKEN_AWAY:
            report.text(
                f"Fraction {one.number} failed as calculated on {when(one.calculated_at)}. {one.sentence}"
            )
    if not doses:
        return
    if any(one.in_water for one in doses):
        report.notice(
            "For want of a CT, these changes were calculated in a water cylinder, and not in the patient."
        )
    if not all(one.is_commissioned for one in doses):
        report.text("They were calculated with a beam model that is not commissioned.")
    rows = [
        [
            f"Fraction {one.number}",
            *_changes(one.effect),
            one.get_verdict_display() if one.effect else one.sentence,
        ]
        for one in doses
    ]
    if course:
        totals = {
            "Course so far": course.so_far,
            "Course, if the rest is like the last fraction": course.if_it_stays,
        }
        rows += [[name, *_changes(one), DeliveredVerdict(one.level).label] for name, one in totals.items()]
    report.table(["Change in", *CHANGES, "Result"], rows, [3, 2.5, 1.4, 1.4, 2.5, 2.6, 3])
