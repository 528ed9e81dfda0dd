"""A plan's PDF report, for the patient's chart."""

import numpy as np
from django.http import HttpResponse

from apps.audit.reports import finish
from apps.core.access import Request
from apps.core.pdf import Report, when
from apps.deliveries.analysis import recomputed
from apps.deliveries.charts import Maps
from apps.deliveries.models import Field, leaves_mm
from apps.deliveries.wording import causes
from apps.incidents.selectors import of_plan
from apps.machines.limits import SETTINGS
from apps.measurements.selectors import plan_point_doses
from apps.predictions.models import floored
from apps.review import dose_report, layout
from apps.review.evidence import Evidence
from apps.review.models import Status
from apps.review.standing import Standing
from ml_engine.criteria import LABELS
from ml_engine.delivery.faults import LEAF_CODES, bank_names, leaf_numbers
from ml_engine.errors import InputError

FIELDS_ACROSS = 6
CLEARED = (Status.ACCEPTED, Status.PASSED, Status.AWAITING_LOGS)


def _checks(report: Report, standing: Standing) -> None:
    evidence = standing.evidence
    report.heading("Checks")
    if classed := evidence.classed:
        report.text(f"Its class under {classed.policy} is {classed.name}. {classed.why}")
    else:
        report.text("No policy is signed, so the plan has no class.")
    rows = [[mark.check.label, mark.state.label, mark.words] for mark in standing.marks]
    report.table(["Check", "State", "Why"], rows, [2, 2, 9])
    if own := evidence.plan_checks:
        rows = [
            [one.name, one.state.label, " ".join(filter(None, [f"{one.value}.", one.words]))] for one in own
        ]
        report.table(["Of the plan itself", "State", "Found"], rows, [2, 2, 9])


def _state(line: layout.Grouped, standing: Standing) -> str:
    """Only what asks for an answer is open. Good news is not, signed or unsigned."""
    point = line.point
    if not point.wants_reason:
        return "Passed" if getattr(point.subject, "verdict", None) == "passed" else "For information"
    if line.is_open:
        return "Awaits a second signature" if standing.awaits_second else "Open"
    return "Answered" if standing.decision else "For information"


def _predictions(report: Report, evidence: Evidence) -> None:
    triage = evidence.triage
    report.heading("Predicted passing rates")
    # Without its outcome, which would say "Measure" of a plan that has been measured.
    report.text(triage.reason)
    if triage.version and triage.rows:
        report.text(
            f"Percent passing, global, 10% cut-off. Model: {triage.version}, status {triage.version.status}."
        )
        rows = [
            [
                row.name,
                *(None if rate is None else floored(rate) for rate in row.prediction.rates.values()),
                f"{row.limits.rate_tolerance_percent:g}% at {row.limits.rate_criteria}",
            ]
            for row in triage.rows
        ]
        report.table(["Field", *LABELS, "Tolerance"], rows, [2, 1, 1, 1, 1, 2])
    for line in triage.explanations:
        report.text(line)


def _results(report: Report, evidence: Evidence) -> None:
    report.heading("Measured passing rates")
    rows = [
        [
            when(one.measured_at) if one.measured_at else None,
            ": ".join(filter(None, [where, one.field_name])) or "Whole plan",
            one.rate_text,
            one.criteria_text,
            one.device,
            f"{one.tolerance_percent:g} / {one.action_percent:g}%",
            one.get_verdict_display(),
        ]
        for one, where in layout.results(evidence)
    ]
    report.table(
        ["Measured", "Field", "Passing", "Criteria", "Device", "Tolerance / action", "Result"],
        rows,
        [3, 2, 1.6, 4, 3, 2, 2.4],
    )


def _chamber_doses(report: Report, evidence: Evidence) -> None:
    rows = [
        [
            when(one.measured_at),
            one.field_name or "Whole plan",
            one.summary,
            ", ".join(filter(None, [one.device, one.place])),
            f"{one.tolerance_percent:g} / {one.action_percent:g}%",
            one.get_verdict_display(),
        ]
        for one in plan_point_doses(evidence.plan.pk)
    ]
    if rows:
        report.heading("Chamber doses")
        header = ["Measured", "Field", "Dose", "Chamber and point", "Tolerance / action", "Result"]
        report.table(header, rows, [3, 2, 5.6, 3, 2, 2.4])


def _incidents(report: Report, evidence: Evidence) -> None:
    if rows := [
        [one.pk, one.machine, one.title, one.get_state_display()] for one in of_plan(evidence.plan.pk)
    ]:
        report.heading("Incidents that touched its deliveries")
        report.table(["No.", "Machine", "Fault", "State"], rows, [1, 3, 6, 3])


def _fractions(report: Report, evidence: Evidence) -> None:
    report.heading("Fractions")
    names, fractions = layout.fraction_grid(evidence)
    for start in range(0, max(len(names), 1) if fractions else 1, FIELDS_ACROSS):
        part = slice(start, start + FIELDS_ACROSS)
        rows = [
            [
                f"{fraction.number}: {when(fraction.started_at)} {fraction.note}".strip(),
                *(cell and cell.text for cell in cells[part]),
            ]
            for fraction, cells in reversed(fractions)
        ]
        report.table(["Fraction", *names[part]], rows)
    for session in evidence.course.unlogged:
        report.text(f"A treatment record shows a delivery on {when(session.at)} that has no log.")


def _maps(report: Report, maps: Maps, pass_rate: float | None) -> None:
    """Of the part of the beam that the log covers, since the rest would hide its faults."""
    grid, peak = maps.grid, max(maps.expected.max(), maps.delivered.max())
    extent = (
        grid.left_mm,
        grid.left_mm + grid.columns * grid.pixel_mm,
        grid.bottom_mm,
        grid.bottom_mm + grid.rows * grid.pixel_mm,
    )
    panels = [
        (
            f"Planned fluence{'' if maps.is_whole else ' of this part'} ({maps.unit})",
            maps.expected,
            "viridis",
            peak,
        ),
        (f"Delivered fluence ({maps.unit})", maps.delivered, "viridis", peak),
    ]
    if maps.gamma is not None and pass_rate is not None:
        panels.append((f"Gamma {maps.criteria}\n{floored(pass_rate)}% pass", maps.gamma, "coolwarm", 2))
    figure = report.figure(52)
    for axes, (title, values, colours, top) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        image = axes.imshow(values, colours, vmin=0, vmax=top, origin="lower", extent=extent)
        figure.colorbar(image, shrink=0.8)
        axes.set(title=title, xlabel="x (mm)", ylabel="y (mm)")
    report.plot(figure)


def _leaf_errors(report: Report, field: Field) -> None:
    figure, pairs = report.figure(36), field.detail.pairs
    axes = figure.subplots()
    numbers = np.array(leaf_numbers(pairs))
    places = numbers if numbers.max() == pairs else np.arange(1, pairs + 1)  # two layers lie side by side
    for shift, bank, rms_mm in zip(
        (-0.2, 0.2), bank_names(pairs), leaves_mm(field.detail.leaf_errors)[0], strict=True
    ):
        axes.bar(places + shift, rms_mm, 0.4, label=f"Bank {bank}")
    axes.axhline(
        field.detail.limits.leaf_rms_tolerance_mm, color="#b3261e", ls="--", lw=0.8, label="Tolerance"
    )
    axes.set(xlabel="Leaf" if places is numbers else "Leaf, layer after layer", ylabel="RMS error (mm)")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    report.plot(figure)


def _delivery(report: Report, field: Field) -> None:
    report.heading(f"Worst delivery: {field.label}, {when(field.delivered_at)}")
    if found := causes(field, field.detail):
        report.text(f"{'; '.join(found)}.")
    # A leaf's own finding would name it a second time, as DICOM does.
    said = {
        *field.made_up,
        *(code for fault in field.detail.faults for code in fault.codes if code in LEAF_CODES),
    }
    findings = [one for one in field.detail.summary.findings if one.code not in said]
    if findings or not found:
        report.text(" ".join(one.message for one in findings) or field.reason or "No findings.")
    try:
        result = recomputed(field)
    except InputError as error:
        report.text(f"Its log is now refused: {error}.")
        return
    if maps := Maps.of(result):
        _maps(report, maps, result.part_gamma)
    if field.detail.leaf_errors:
        _leaf_errors(report, field)
    applied = field.detail.limits_applied
    limits = [
        f"{about['label']} {applied[name]:g} {about['unit']}".strip()
        for name, about in SETTINGS.items()
        if name in applied
    ]
    report.text(f"Limits it was held to: {'; '.join(limits)}.")


def plan_pdf(request: Request, standing: Standing) -> HttpResponse:
    evidence, plan, headline = standing.evidence, standing.evidence.plan, standing.headline
    report = Report("Plan QA report", f"{plan.patient or 'Patient not named'}, {plan}")
    if headline.status not in CLEARED:
        report.notice(f"This plan is not accepted. {headline.status.label}: {headline.words}")
    course = evidence.course
    report.facts(
        [
            (
                "Status",
                f"{headline.status.label}. {headline.words}"
                if headline.status in CLEARED
                else headline.status.label,
            ),
            ("Machine", plan.machine),
            ("Plan UID", plan.uid or None),
            (
                "Source",
                "Logs alone: no RT Plan is stored"
                if plan.is_stand_in
                else f"RT Plan, received {when(plan.received_at)}",
            ),
            ("First treatment", course.first_on or "Not known"),
            ("Course", f"{course.progress.capitalize()}, {evidence.delivered['count']} fields logged"),
        ]
    )
    if standing.treated_unchecked and headline.status != Status.TREATED_UNCHECKED:
        report.notice("This plan was treated before it was checked.")
    _checks(report, standing)
    report.heading("Points weighed")
    points = [
        [", ".join(line.fields), line.point.words, _state(line, standing)]
        for line in layout.grouped_points(standing)
    ]
    report.table(["Field", "Point", "State"], points, [2, 9, 2])
    dose_report.dose_check(report, plan)
    _predictions(report, evidence)
    _results(report, evidence)
    _chamber_doses(report, evidence)
    _fractions(report, evidence)
    if evidence.delivered["count"]:
        dose_report.delivered_dose(report, plan)
    _incidents(report, evidence)
    if field := layout.worst_field(evidence):
        _delivery(report, field)
    steps = layout.history(evidence)
    if notes := [(step, where) for step, where in steps if not step.signature]:
        report.heading("Orders and comments")
        rows = [
            [
                when(step.at),
                step.user,
                f"{step.get_kind_display()}. {where}".strip(" ."),
                step.assignee or step.text,
            ]
            for step, where in notes
        ]
        report.table(["Time", "By", "Step", "Text"], rows, [2, 2, 2, 5])
    if elsewhere := [(step, where) for step, where in steps if step.signature and where]:
        report.heading("Decisions taken elsewhere")
        for step, where in elsewhere:
            report.text(f"{where}: {step.get_kind_display().lower()} by {step.user} on {when(step.at)}.")
    signatures = [step.signature for step, _ in steps if step.signature]
    return finish(request, report, signatures, f"plan-{plan.pk}-qa")
