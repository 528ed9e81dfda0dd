"""The part of a passing-rate model's PDF that is not a table."""

from typing import TYPE_CHECKING

import numpy as np

from apps.core.pdf import Report
from apps.predictions.charts import BLUE, GREEN, GREY, RED
from apps.predictions.validation_tables import share_text
from ml_engine.gpr.calibration import Cutoff

if TYPE_CHECKING:
    from apps.predictions.model_kind import ClinicModelKind

SHARES = {
    "caught": "Failures caught",
    "missed": "Failures missed",
    "spared": "Measurements spared",
    "failed_among_spared": "Failures among the spared",
}


def write_evidence(report: Report, model: "ClinicModelKind") -> None:
    cutoff, record, metrics = model.claim.cutoff, model.record, model.version.card.metrics
    report.heading(f"Test on the latest patients: {model.test_period}")
    if cutoff.rate_percent is not None:
        report.text(
            f"A plan is low risk when every field is predicted above {cutoff.rate_percent:.2f}%. That was set on "
            f"{cutoff.failures} failures, to catch {cutoff.sensitivity_percent:g}% on average."
        )
    shares = [(name, share_text(model.revisions.triage[key])) for key, name in SHARES.items()]
    report.facts([*shares, ("Plans abstained on", metrics["abstained"])])
    _plot(report, np.array(metrics["points"]["predicted"]), np.array(metrics["points"]["measured"]), cutoff)
    report.heading("Since training: results against predictions made beforehand")
    report.facts(
        [
            ("Plans compared", len(record.plans)),
            ("Measured failures caught", share_text(model.caught_since)),
            ("Low-risk plans measured", f"{record.low_risk_measured} of {record.low_risk}"),
        ]
    )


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
