"""A dose model's validation as a PDF. It gives cases by number, so that it names no patient."""

from django.http import HttpResponse

from apps.audit.reports import finish
from apps.core.access import Request
from apps.core.pdf import Report, when
from apps.dose import selectors
from apps.dose.models import Comparison
from apps.registry.models import ModelVersion, Status


def _case(comparison: Comparison) -> str:
    return f"Case {comparison.reference.case_id}, dose {comparison.reference_id}"


def _figures(score: dict[str, float], *keys: str) -> list[str]:
    return [f"{score[key]:.{2 if key.endswith('_gy') else 1}f}" for key in keys]


def validation_report(request: Request, version: ModelVersion) -> HttpResponse:
    evidence, data = selectors.validation_of(version), version.card["data"]
    report = Report("Validation of a dose model", str(version))
    report.text(version.card["intended_use"])
    if version.simulated:
        report.notice(
            "This model learned from simulated plans, and its held-out figures are of simulated plans."
        )
    if version.card["metrics"].get("improved") is False:
        report.notice(
            "On the held-out patients it errs no less than its starting model, or than the physics alone."
        )
    report.facts(
        [
            ("Status", version.get_status_display()),
            (
                "Commissioned for",
                version.scope.get("sites") if version.status == Status.COMMISSIONED else None,
            ),
            ("Added", when(version.created_at)),
            ("Started from", data.get("base")),
            ("Training plans", data.get("plans")),
            ("Patients held out", len(data.get("held_out", []))),
            ("SHA-256", version.sha256),
        ]
    )

    report.heading("On the patients held out of its training")
    report.text(
        "Means over plans. Gamma is 3%/3 mm and global; it and MAE count voxels above 10% of the maximum."
    )
    keys = ("gamma_percent", "gamma_voxels_percent", "mae_gy", "body_mae_gy")
    report.table(
        ["", "Gamma passing (%)", "On voxel centres only", "MAE (Gy)", "In the whole patient"],
        ([label, *_figures(score, *keys)] for label, score in evidence.parts),
        [3, 2, 2, 2, 2],
    )
    if evidence.held_out_plans:
        report.table(
            ["Held-out plan", "Gamma before (%)", "MAE before (Gy)", "Gamma after (%)", "MAE after (Gy)"],
            (
                [
                    _case(each),
                    *_figures(scores["base"], *keys[::2]),
                    *_figures(scores["ensemble"], *keys[::2]),
                ]
                for each, scores in evidence.held_out_plans
            ),
            [3, 2, 2, 2, 2],
        )
    report.heading("On this clinic's cases that it has not learned from")
    report.table(
        ["Plan", "Criteria", "Gamma passing (%)", "MAE (Gy)", "Predicted less planned (Gy)"],
        (
            [_case(each), each.criteria, *_figures(vars(each), "pass_rate", "mae_gy", "bias_gy")]
            for each in evidence.comparisons
        ),
        [3, 4, 2, 2, 2],
    )
    history = list(version.transitions.select_related("user", "signature__entry"))
    report.heading("History")
    report.table(
        ["Time", "Status", "By", "Reason"],
        (
            [when(each.at), each.get_status_display(), each.user or "The platform", each.reason]
            for each in history
        ),
        [3, 2, 3, 6],
    )
    signatures = (each.signature for each in history if each.signature)
    return finish(request, report, signatures, f"dose-model-{version.sha256[:8]}")
