"""A model's validation as a PDF."""

from dataclasses import asdict
from typing import Any

import numpy as np
from django.http import HttpResponse

from apps.audit.reports import finish
from apps.core.access import Request
from apps.core.pdf import Report, when
from apps.core.templatetags.ui import number
from apps.predictions import in_use
from apps.predictions.charts import BLUE, GREEN, GREY, RED
from apps.predictions.validation import evidence
from apps.registry.models import ModelVersion
from ml_engine.gpr.calibration import Cutoff

ACCURACY = {
    "mae": "MAE",
    "mse": "MSE",
    "rmse": "RMSE",
    "bias": "Bias",
    "spearman": "Spearman",
    "r2": "R²",
    "auc": "AUC",
}
SHARES = {
    "caught": "Failures caught",
    "missed": "Failures missed",
    "spared": "Measurements spared",
    "failed_among_spared": "Failures among the spared",
}


def validation_report(request: Request, version: ModelVersion) -> HttpResponse:
    report = Report("Validation of a passing-rate model", str(version))
    if version.simulated:
        report.notice(
            "This model was trained on simulated results. It can flag a plan, and never clears one."
        )
    report.text(version.card["intended_use"])
    report.facts([("Status", version.get_status_display()), ("SHA-256", version.sha256)])
    if in_use.facts(version).promise:
        found = evidence(version)
        _triage(report, found)
        _accuracy(report, found, version.card["metrics"]["points"])
        _training(report, found)
    else:
        report.heading("On simulated fields that it was not trained on")
        rows = version.card["metrics"]["validation"].items()
        report.table(
            ["Criteria", "Fields", "MAE", "MAE of the median"],
            [[label, row["fields"], row["mae"], row["median_mae"]] for label, row in rows],
        )
    history = version.transitions.select_related("user", "signature__entry")
    report.heading("History")
    report.table(
        ["Time", "Status", "By", "Reason"],
        [[when(one.at), one.get_status_display(), one.user or "The platform", one.reason] for one in history],
        [3, 2, 2, 8],
    )
    return finish(
        request, report, [one.signature for one in history if one.signature], f"model-{version.sha256[:8]}"
    )


def _share(share: dict[str, Any]) -> str:
    if not share["total"]:
        return "None to count"
    interval = f"95% CI {share['low']:.0f}–{share['high']:.0f}"
    return f"{share['count']} of {share['total']}: {share['percent']:.0f}% ({interval})"


def _period(part: dict[str, Any]) -> str:
    return f"{part['plans']} plans, {when(part['from'])[:10]} to {when(part['to'])[:10]}"


def _triage(report: Report, found: dict[str, Any]) -> None:
    cutoff, record = found["promise"].cutoff, found["record"]
    if cutoff.rate_percent is None:
        rule = f"None: it needs {cutoff.more_failures_needed} more failed plans, and clears nothing"
    else:
        rule = (
            f"Every field predicted above {cutoff.rate_percent:.2f}%: set on {cutoff.failures} failures, "
            f"to catch {cutoff.sensitivity_percent:g}% on average"
        )
    report.facts(
        [
            ("A failure", f"Under {cutoff.limit_percent:g}% at {found['criteria']}"),
            ("Low risk", rule),
            ("Last signed scope", ", ".join(found["scope"]) or "Never commissioned"),
        ]
    )
    for objection in found["objections"]:
        report.notice(objection)
    for event in found["service_events"]:
        report.text(f"{event}. Results from before then may not describe the machine now.")
    report.heading(f"Test on the latest patients: {_period(found['test'])}")
    shares = [(name, _share(found["triage"][key])) for key, name in SHARES.items()]
    report.facts([*shares, ("Plans abstained on", found["abstained"])])
    report.heading("Since training: results against predictions made beforehand")
    report.facts(
        [
            ("Plans compared", len(record.plans)),
            ("Measured failures caught", _share(asdict(found["caught_since"]))),
            ("Low-risk plans measured", f"{record.low_risk_measured} of {record.low_risk}"),
        ]
    )


def _accuracy(report: Report, found: dict[str, Any], points: dict[str, Any]) -> None:
    def cells(row: dict[str, Any]) -> list[str]:
        return [number(row[key], 2) for key in ACCURACY]

    report.heading(f"Accuracy on the test plans, in points: {found['method']}")
    report.table(
        ["Criteria", *ACCURACY.values(), "Inside the 90% range"],
        [[row["label"], *cells(row), _share(row["coverage"])] for row in found["by_criteria"]],
        [3, 2, 2, 2, 2, 3, 2, 2, 9],
    )
    report.table(
        [f"Candidate, at {found['promise'].criteria}", "Validation MAE", *ACCURACY.values()],
        [[row["name"], number(row["validation_mae"], 2), *cells(row)] for row in found["candidates"]],
        [7, 4, 2, 2, 2, 2, 3, 2, 2],
    )
    _plot(report, np.array(points["predicted"]), np.array(points["measured"]), found["promise"].cutoff)


def _plot(report: Report, predicted: np.ndarray, measured: np.ndarray, cutoff: Cutoff) -> None:
    figure = report.figure()
    scatter, errors = figure.subplots(1, 2)
    scatter.scatter(measured, predicted, s=9, color=BLUE)
    scatter.axline((100, 100), slope=1, color=GREY, linewidth=0.6)
    scatter.axvline(cutoff.limit_percent, color=RED, linestyle="--", linewidth=0.8, label="Limit")
    if cutoff.rate_percent:
        scatter.axhline(cutoff.rate_percent, color=GREEN, linestyle=":", label="Low-risk cut-off")
    scatter.set(xlabel="Measured (%)", ylabel="Predicted (%)")
    scatter.legend()
    errors.hist(predicted - measured, bins=25, color=BLUE)
    errors.set(xlabel="Predicted − measured (points)", ylabel="Results")
    report.plot(figure)


def _training(report: Report, found: dict[str, Any]) -> None:
    report.heading(f"Trained on {_period(found['training'])}")
    columns = ("machine", "technique", "energy", "plans", "failures")
    report.table(
        ["Machine", "Technique", "Energy", "Plans", "Failed", "The model"],
        [
            [*map(group.get, columns), "Can assess" if group["is_known"] else "Abstains"]
            for group in found["groups"]
        ],
    )
