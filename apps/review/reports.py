"""A plan's PDF report, for the patient's chart."""

import numpy as np
from django.http import HttpResponse

from apps.audit.reports import finish
from apps.core.access import Request
from apps.core.pdf import Report, when
from apps.deliveries.analysis import recomputed
from apps.deliveries.models import Field, leaves_mm
from apps.machines.limits import SETTINGS
from apps.predictions.models import floored
from apps.review import layout
from apps.review.evidence import Evidence
from apps.review.models import Status
from apps.review.standing import Standing
from ml_engine.criteria import LABELS
from ml_engine.delivery.results import BANKS
from ml_engine.errors import InputError

FIELDS_ACROSS = 6


def _predictions(report: Report, evidence: Evidence) -> None:
    triage = evidence.triage
    report.heading("Predicted passing rates")
    report.text(f"{triage.outcome.label}. {triage.reason}")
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


def _fractions(report: Report, evidence: Evidence) -> None:
    report.heading("Fractions")
    names, fractions = layout.fraction_grid(evidence)
    for start in range(0, max(len(names), 1) if fractions else 1, FIELDS_ACROSS):
        part = slice(start, start + FIELDS_ACROSS)
        rows = [
            [f"{fraction.number}: {when(fraction.started_at)}", *(cell and cell.text for cell in cells[part])]
            for fraction, cells in reversed(fractions)
        ]
        report.table(["Fraction", *names[part]], rows)


def _delivery(report: Report, field: Field) -> None:
    report.heading(f"Worst delivery: {field.label}, {when(field.delivered_at)}")
    report.text(
        " ".join(one.message for one in field.detail.summary.findings) or field.reason or "No findings."
    )
    try:
        result = recomputed(field)
    except InputError as error:
        report.text(f"Its log is now refused: {error}.")
        return
    if result.planned and result.delivered and (gamma := result.gamma_map()) is not None:
        grid, peak = result.planned.grid, result.planned.values.max()
        extent = (
            grid.left_mm,
            grid.left_mm + grid.columns * grid.pixel_mm,
            grid.bottom_mm,
            grid.bottom_mm + grid.rows * grid.pixel_mm,
        )
        figure = report.figure(52)
        panels = (
            ("Planned fluence (MU)", result.planned.values, "viridis", peak),
            ("Delivered fluence (MU)", result.delivered.values, "viridis", peak),
            (f"Gamma {result.criteria.label}\n{floored(result.log_gamma or 0)}% pass", gamma, "coolwarm", 2),
        )
        for axes, (title, values, colours, top) in zip(figure.subplots(1, 3), panels, strict=True):
            figure.colorbar(
                axes.imshow(values, colours, vmin=0, vmax=top, origin="lower", extent=extent), shrink=0.8
            )
            axes.set(title=title, xlabel="x (mm)", ylabel="y (mm)")
        report.plot(figure)
    if field.detail.leaf_errors:
        figure = report.figure(36)
        axes = figure.subplots()
        for shift, bank, rms_mm in zip(
            (0.8, 1.2), BANKS, leaves_mm(field.detail.leaf_errors)[0], strict=True
        ):
            axes.bar(np.arange(len(rms_mm)) + shift, rms_mm, 0.4, label=f"Bank {bank}")
        axes.axhline(
            field.detail.limits.leaf_rms_tolerance_mm, color="#b3261e", ls="--", lw=0.8, label="Tolerance"
        )
        axes.set(xlabel="Leaf pair", ylabel="RMS error (mm)")
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
        report.plot(figure)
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
    if headline.status != Status.ACCEPTED:
        report.notice(f"This plan is not accepted. {headline.status.label}: {headline.words}")
    report.facts(
        [
            ("Status", headline.status.label),
            ("Machine", plan.machine),
            ("Plan UID", plan.uid or None),
            (
                "Source",
                "Logs alone: no RT Plan is stored"
                if plan.is_stand_in
                else f"RT Plan, received {when(plan.received_at)}",
            ),
            ("Delivered fields", evidence.delivered["count"]),
        ]
    )
    report.heading("Points weighed")
    points = [
        [", ".join(line.fields), line.point.words, "Open" if line.is_open else "Answered"]
        for line in layout.grouped_points(standing)
    ]
    report.table(["Field", "Point", "State"], points, [2, 7, 1.2])
    _predictions(report, evidence)
    _results(report, evidence)
    _fractions(report, evidence)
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
