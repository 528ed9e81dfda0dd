"""What ``predict_dose`` reports, as JSON and as lines for people."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from ml_engine.patient.grid import Vector
from ml_engine.patient.positions import signs_of
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.choices import RoiChoice
from ml_engine.planning.coverage import Scaling
from ml_engine.planning.disagreement import Disagreement
from ml_engine.planning.fields import Geometry, gantry_angles
from ml_engine.planning.notation import describe, written
from ml_engine.planning.ranking import rank
from ml_engine.planning.summary import DoseSummary
from ml_engine.voltron.geometry import name_of
from qaplatform.console import Report

DVH_METRICS = ("volume_cc", "mean_gy", "d98_gy", "d95_gy", "d50_gy", "d2_gy", "near_max_gy")
WHEN_BAD: Report = {
    **dict.fromkeys(("out", "gantry_deg", "isocentre_xyz_mm", "position", "model", "max_gy")),
    **dict.fromkeys(
        ("geometry", "notation", "description", "scale_factor", "coverage", "goals_missed", "cost")
    ),
    **{key: [] for key in ("fields", "beams", "structures", "goals", "ranking", "notes")},
}


@dataclass(frozen=True)
class Tried:
    fields: Geometry
    summary: DoseSummary
    model: str
    beams: tuple[str, ...]
    notes: tuple[str, ...]
    disagreements: dict[str, Disagreement]  # by structure; empty for a model without networks

    @property
    def scaling(self) -> Scaling:
        assert self.summary.scaling  # every prediction has one
        return self.summary.scaling


def best_of(tried: Sequence[Tried]) -> Tried:
    return tried[rank([each.summary for each in tried])[0].index]


def report(case: PlanningCase, choices: Sequence[RoiChoice], tried: Sequence[Tried], position: str) -> Report:
    """The best geometry's figures, and every geometry's under ``ranking``."""

    def xyz(centre_mm: Vector) -> list[float]:
        return (signs_of(position) * centre_mm + 0)[::-1].tolist()

    best, places = best_of(tried), rank([each.summary for each in tried])
    goals = {
        goal.structure: {"dose_gy": goal.dose_gy, "weight": goal.penalty} for goal in reversed(case.goals)
    }
    metrics = _metrics(best)
    return {
        **_figures(best, position),
        "gantry_deg": gantry_angles(best.fields),
        "fields": [
            {
                "gantry_deg": field.gantry_deg,
                "arc_deg": field.arc_deg,
                "couch_deg": field.couch_deg,
                "energy": field.energy or None,
                "isocentre_xyz_mm": xyz(field.isocentre_mm or case.isocentre_mm),
            }
            for field in best.fields
        ],
        "isocentre_xyz_mm": xyz(best.fields[0].isocentre_mm or case.isocentre_mm),
        "position": position,
        "model": best.model,
        "beams": best.beams,
        "structures": [
            asdict(choice) | goals.get(choice.name, {}) | {"predicted": metrics.get(choice.name)}
            for choice in choices
        ],
        "ranking": [
            {"rank": place.rank, "too_close": place.too_close, "why": place.why}
            | _figures(tried[place.index], position)
            | {"predicted": _metrics(tried[place.index])}
            for place in places
        ],
        "notes": [*dict.fromkeys(note for each in tried for note in each.notes), *_assumed(case, choices)],
    }


def _figures(tried: Tried, position: str) -> Report:
    summary, scaling = tried.summary, tried.scaling
    return {
        "geometry": name_of(tried.fields),
        "notation": written(tried.fields, position),
        "description": describe(tried.fields, position),
        "scale_factor": scaling.factor,
        "coverage": {
            "goal": str(scaling.goal),
            "unscaled_gy": scaling.unscaled_gy,
            "covers": scaling.covers,
            "text": scaling.text,
        },
        "max_gy": summary.max_gy,
        "cost": summary.cost,
        "goals_missed": summary.missed,
        "goals": [
            {
                "structure": each.goal.structure,
                "goal": each.goal.text,
                "value": each.value,
                "unit": each.goal.unit,
                "status": each.status,
                "text": each.value_text or each.why,
            }
            for each in summary.goals
        ],
    }


def _metrics(tried: Tried) -> dict[str, Report]:
    return {
        each.name: {key: getattr(each, key) for key in DVH_METRICS}
        | {"unscaled_d95_gy": round(each.d95_gy / tried.scaling.factor, 3)}
        | {"disagreement": asdict(spread) if (spread := tried.disagreements.get(each.name)) else None}
        for each in tried.summary.histograms
    }


def _assumed(case: PlanningCase, choices: Sequence[RoiChoice]) -> Iterator[str]:
    defaulted = {goal.structure for goal in case.goals} - {goal.structure for goal in case.dvh_goals}
    if names := [each.name for each in choices if each.dose_gy is None and each.name in defaulted]:
        yield (
            f"No limit is stated for {', '.join(names)}, so defaults were used. Limits decide the dose: "
            "to match a plan or a case archive, give its own with --goal or --limit NAME=GY[:WEIGHT]."
        )


def lines(report: Report) -> Iterator[str]:
    yield "Predicted dose, not for treatment."
    for each in report["ranking"] if len(report["ranking"]) > 1 else ():
        yield f"{each['rank']}. {each['geometry']}: {each['description']}"
        missed = f"goals missed {each['goals_missed']}, " * bool(each["goals"])
        yield f"    scaled by {each['scale_factor']:.3f}, {missed}cost {each['cost']:,.0f}. {each['why']}"
    isocentre = ", ".join(f"{value:.1f}" for value in report["isocentre_xyz_mm"])
    yield f"{report['geometry']}: {report['description']}"
    yield f"Patient {report['position']}; isocentre ({isocentre}) mm; model {report['model']}"
    yield from (f"Beam: {name}" for name in report["beams"])
    yield report["coverage"]["text"]
    for each in report["structures"]:
        yield from _structure_lines(each)
    for each in report["goals"]:
        yield f"Goal {each['structure']}: {each['goal']} is {each['status']} ({each['text']})"
    yield from report["notes"]
    yield f"Written to {report['out']}"


def _structure_lines(each: Report) -> Iterator[str]:
    if not each["role"]:
        yield f"{each['name']}: left out ({each['why']})"
        return
    kind = "prescription" if each["role"] == "target" else "limit"
    goal = f"{kind} {each['dose_gy']:g} Gy" if each["weight"] else "no limit"
    role = "organ" if each["role"] == "oar" else each["role"]
    yield f"{each['name']}: {role} ({each['why']}), {goal} ({each['dose_source'] or 'the default'})"
    if got := each["predicted"]:
        text = f"predicted mean {got['mean_gy']:.1f}, D95% {got['d95_gy']:.1f}, D2% {got['d2_gy']:.1f} Gy"
        if spread := got["disagreement"]:
            text += f"; the networks disagree by {spread['mean_gy']:.1f} Gy on average"
        yield f"    {text}"
