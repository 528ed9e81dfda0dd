"""Doses arranged for pages: tables of their metrics, histograms and the viewer's settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django.urls import reverse

from apps.core import charts
from apps.dose import selectors
from apps.dose.models import Case, Comparison, DosePrediction, Reference, Setup
from apps.dose.records import MadeWith
from apps.imaging.colours import structure_colours
from ml_engine.patient.grid import Vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning import goals as defaults
from ml_engine.planning.choices import RoiChoice
from ml_engine.planning.disagreement import Disagreement
from ml_engine.planning.dvh_goals import DoseGoal, GoalResult
from ml_engine.planning.ranking import Place
from ml_engine.planning.summary import DoseSummary, Histogram
from ml_engine.voltron.plan_geometry import PlanGeometry

DEFAULTS = {
    "organ_percent": 100 * defaults.ORGAN_SHARE,
    "body_percent": 100 * defaults.BODY_SHARE,
    "target": defaults.TARGET_PENALTY,
    "stated": defaults.STATED_LIMIT_PENALTY,
    "other": defaults.DEFAULT_PENALTY,
}
TARGET_METRICS = {"d98_gy": "D98% (Gy)", "d95_gy": "D95% (Gy)", "mean_gy": "Mean (Gy)", "d2_gy": "D2% (Gy)"}
TARGET_METRICS |= {"v95_percent": "V95% (%)", "homogeneity": "Homogeneity index"}
ORGAN_METRICS = {
    "mean_gy": "Mean (Gy)",
    "near_max_gy": "D0.03cc (Gy)",
    "above_limit_percent": "Above the limit (%)",
}
DISAGREEMENTS = {
    "mean_gy": "Networks' disagreement, mean (Gy)",
    "near_max_gy": "Networks' disagreement, top 2% (Gy)",
}


@dataclass(frozen=True)
class ShownDose:
    """One predicted or planned dose among those that a page shows side by side."""

    name: str
    detail: str
    summary: DoseSummary | None
    volume_url: str
    disagreements: dict[str, Disagreement] = field(default_factory=dict)

    @classmethod
    def predicted(cls, prediction: DosePrediction) -> "ShownDose":
        url = volume_url(prediction.setup.case_id, "predicted", prediction.pk)
        return cls(
            f"Predicted {prediction}", prediction.described, prediction.summary, url, prediction.disagreements
        )

    @classmethod
    def planned(cls, reference: Reference, comparison: Comparison | None) -> "ShownDose":
        detail = reference.case.described(reference.plan.fields) if reference.plan else ""
        url = volume_url(reference.case_id, "planned", reference.pk)
        return cls(str(reference), detail, comparison.summary if comparison else None, url)

    @property
    def histograms(self) -> dict[str, Histogram]:
        return {each.name: each for each in self.summary.histograms} if self.summary else {}


def volume_url(case_id: int, kind: str, number: int) -> str:
    return reverse("dose:volume", args=[case_id, kind, number])


def colours(choices: Sequence[RoiChoice]) -> dict[str, str]:
    """A colour for each structure by name, from its role's palette."""
    return structure_colours({choice.name: choice.role for choice in choices})


def structures(setup: Setup) -> list[dict[str, Any]]:
    """The structures in use, targets first, each with its colour and its goal in words."""
    colour, goals = colours(setup.choices), {goal.structure: goal for goal in reversed(setup.goals)}
    rows = []
    for choice in (choice for role in RoiRole for choice in setup.choices if choice.role == role):
        goal, words = goals.get(choice.name), "no limit"
        if choice.role == RoiRole.TARGET:
            words = f"prescribed {choice.dose_gy:g} Gy"
        elif goal:
            words = f"{'default limit' if choice.dose_gy is None else 'limit'} {goal.dose_gy:g} Gy"
        rows.append(
            vars(choice) | {"colour": colour[choice.name], "goal": words, "weight": goal and goal.penalty}
        )
    return rows


def metric_groups(setup: Setup, sides: list[ShownDose]) -> list[dict[str, Any]]:
    """For the whole dose and then each structure, rows of (label, digits, a value for each dose)."""
    histograms, summaries = [side.histograms for side in sides], [side.summary for side in sides]
    whole = {"cost": ("Goal cost", 0), "conformity": ("Conformity index", 2), "max_gy": ("Maximum (Gy)", 1)}
    factors = [summary.scaling.factor if summary and summary.scaling else None for summary in summaries]
    overall = [(*whole[key], [getattr(summary, key, None) for summary in summaries]) for key in whole]
    groups = [{"name": "Whole dose", "rows": [("Scaled by", 3, factors)] * any(factors) + overall}]
    for each in structures(setup):
        name, metrics = each["name"], TARGET_METRICS if each["role"] == RoiRole.TARGET else ORGAN_METRICS
        rows = [
            (
                label,
                2 if key == "homogeneity" else 1,
                [getattr(side.get(name), key, None) for side in histograms],
            )
            for key, label in metrics.items()
        ]
        if any(side.disagreements for side in sides):
            rows += [
                (label, 2, [getattr(side.disagreements.get(name), key, None) for side in sides])
                for key, label in DISAGREEMENTS.items()
            ]
        costs = [summary and summary.costs.get(name) for summary in summaries]
        groups.append(each | {"rows": [*rows, ("Goal cost", 0, costs)]})
    return groups


def goal_rows(sides: list[ShownDose]) -> list[tuple[DoseGoal, list[GoalResult | None], str]]:
    """Each DVH goal with its result under each dose, and the reason if none can be assessed for the same one."""
    by_goal = [{each.goal: each for each in side.summary.goals} if side.summary else {} for side in sides]
    rows = []
    for goal in dict.fromkeys(goal for own in by_goal for goal in own):
        results = [own.get(goal) for own in by_goal]
        reasons = {result.why for result in results if result}
        rows.append((goal, results, reasons.pop() if len(reasons) == 1 else ""))
    return rows


def ranking(setup: Setup) -> list[dict[str, Any]]:
    """The ranking table's parts: one for each set of doses that are alike, and one for those without a rank."""
    predictions, plans = selectors.geometries(setup), selectors.plans_of(setup.case)
    searches = list(setup.searches.filter(found__isnull=False))

    def row(prediction: DosePrediction, place: Place | None = None) -> dict[str, Any]:
        statuses = [each.status for each in prediction.summary.goals] if prediction.summary else []
        compared = (each for each in prediction.comparisons.all() if each.gamma_map_id and each.same_beams)
        return {
            "prediction": prediction,
            "place": place,
            "plans": [plan.label for plan in plans if prediction.has_beams_of(plan)],
            "searches": [each for each in searches if each.found == prediction.geometry],
            "met": statuses.count("met"),
            "assessed": statuses.count("met") + statuses.count("missed"),
            "unassessed": statuses.count("not assessable"),
            "comparison": next(compared, None),
        }

    parts: list[dict[str, Any]] = [
        {
            "first": ranked[0][0],
            "made": MadeWith.of_all([each.made_with for each, _ in ranked if each.made_with]),
            "rows": [row(*each) for each in ranked],
        }
        for ranked in selectors.rankings(predictions)
    ]
    if others := [row(each) for each in predictions if not each.made_with]:
        parts.append({"rows": others})
    return parts


def _model_refusal(setup: Setup | None, plan: PlanGeometry) -> str:
    return selectors.why_not_predicted(setup.version, setup.geometry_of(plan)) if setup else ""


def plan_rows(case: Case) -> list[dict[str, Any]]:
    """A row for each of the case's plans, with its fields and what a prediction of it leaves out."""
    stored, rows = selectors.stored_plans(case), []
    for plan in stored or selectors.plans_of(case):
        cautions = [plan.caution] if plan.caution else []
        stated_gy = {dose.dose_gy for dose in plan.doses if dose.is_target}
        if case.setup and (others_gy := stated_gy - {target.dose_gy for target in case.setup.targets}):
            listed = " and ".join(f"{dose_gy:g}" for dose_gy in sorted(others_gy))
            cautions.append(f"the plan prescribes {listed} Gy, which the goals in use do not")
        rows.append(
            {
                "plan": plan,
                "stored": stored.get(plan),
                "described": case.described(plan.fields_for(plan.energy)),
                "refusal": plan.refusal or _model_refusal(case.setup, plan),
                "cautions": cautions,
            }
        )
    return rows


def dvh_figure(setup: Setup, sides: list[ShownDose]) -> charts.Figure:
    traces = [
        {
            "x": histogram.curve_gy,
            "y": histogram.curve_percent,
            "mode": "lines",
            "name": charts.label(each["name"]),
            "legendgroup": charts.label(each["name"]),
            "showlegend": side is sides[0],
            "line": {"color": each["colour"], "dash": dash, "width": 2},
            "meta": [charts.label(each["name"]), charts.label(side.name)],
            "hovertemplate": "%{meta[0]}: %{y:.1f}% gets %{x:.1f} Gy<extra>%{meta[1]}</extra>",
        }
        for side, dash in zip(sides, ("solid", "dash"), strict=False)
        for each in structures(setup)
        if (histogram := side.histograms.get(each["name"]))
    ]
    mark = {"text": "Predicted: not for treatment", "xref": "paper", "yref": "paper", "x": 1, "y": -0.11}
    layout: dict[str, Any] = {"xaxis": {"rangemode": "tozero"}, "yaxis": {"range": [0, 102]}}
    layout["annotations"] = [mark | {"showarrow": False}]  # the chart can be saved as a picture
    return charts.figure(traces, "Dose (Gy)", "Volume (%)", height=440, **layout)


def drawn_fields(prediction: DosePrediction) -> list[dict[str, Any]]:
    """Its fields, as the viewer marks them."""
    return [
        {
            "gantry": each.gantry_deg,
            "arc": each.arc_deg,
            "couch": each.couch_deg,
            "isocentre": each.isocentre_mm or prediction.setup.isocentre_mm,
        }
        for each in prediction.geometry
    ]


def viewer(
    case: Case, choices: Sequence[RoiChoice], isocentre_mm: Vector | None = None, **doses: Any
) -> dict[str, Any]:
    """The settings that the slice viewer's script reads."""
    colour = colours(choices)
    return {
        "anatomy": reverse("dose:anatomy", args=[case.pk]),
        "structures": [{"name": c.name, "role": c.role, "colour": colour[c.name]} for c in choices],
        "isocentre": isocentre_mm,
        "doses": [],
        **doses,
    }
