"""Predict the dose that a beam arrangement would give a case. The result is not for treatment."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ml_engine.errors import InputError
from qaplatform.console import Report, progress_printer, report_files

if TYPE_CHECKING:
    from ml_engine.planning.choices import RoiChoice
    from ml_engine.voltron.plan_geometry import PlanGeometry

FROM_COMMAND_LINE = "given on the command line"
DVH_METRICS = ("volume_cc", "mean_gy", "d98_gy", "d95_gy", "d50_gy", "d2_gy", "near_max_gy")


def _goal(text: str) -> tuple[str, float, float | None]:
    name, _, numbers = text.rpartition("=")
    dose, _, weight = numbers.partition(":")
    try:
        goal = name, float(dose), float(weight) if weight else None
    except ValueError:
        raise ArgumentTypeError("write it as NAME=GY or NAME=GY:WEIGHT") from None
    if not math.isfinite(goal[1] + (goal[2] or 0)):
        raise ArgumentTypeError("the dose and the weight must be numbers")
    return goal


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs=1, type=Path, metavar="CASE", help="a DICOM folder, a zip of one, or a case archive")
    add("--gantry", metavar="ANGLES", help="such as 0,72,144, or C0 to C5; by default the RT Plan's")
    add("--out", type=Path, required=True, metavar="FILE", help="an RT Dose (.dcm) or an .npz")
    for option, metavar, kind, text in (
        ("--prescription", "[NAME=]GY", _goal, "a target and its dose for the whole course"),
        ("--limit", "NAME=GY[:WEIGHT]", _goal, "an organ, or the body, and the dose to stay under"),
        ("--ignore", "NAME", str, "a structure to leave out"),
    ):
        add(option, action="append", default=[], type=kind, metavar=metavar, help=f"{text}; may be repeated")
    add("--default-goals", action="store_true", help="keep only the prescriptions of the case's own goals")
    add("--plan", default="", metavar="LABEL", help="one of several RT Plans")
    add("--structure-set", default="", metavar="FILE", help="one of several structure sets")
    add("--model", type=Path, metavar="DIR", help="a model other than the shipped one")
    add("--json", action="store_true", help="print JSON and nothing else")


def run(args: Namespace) -> int:
    unknown = dict.fromkeys(("out", "gantry_deg", "isocentre_xyz_mm", "position", "model", "max_gy"))
    when_bad: Report = {**unknown, "structures": [], "notes": []}
    return report_files(args, lambda path: _predict(path, args), _describe, when_bad)


def _check_out(out: Path) -> None:
    from ml_engine.formats.case_sources import holds_prediction

    if out.suffix.lower() not in (".dcm", ".npz"):
        raise InputError("--out must end in .dcm or .npz")
    if not out.parent.is_dir():
        raise InputError("the folder of --out does not exist")
    if out.exists() and out.stat().st_size and not holds_prediction(out.read_bytes()):
        raise InputError(f"{out.name} exists and is not an earlier prediction, so it is not overwritten")


def _chosen(suggested: Sequence["RoiChoice"], args: Namespace) -> list["RoiChoice"]:
    from ml_engine.patient.roles import RoiRole
    from ml_engine.planning.choices import FROM_NAME

    choices = {choice.name: choice for choice in suggested}

    def find(name: str) -> "RoiChoice":
        alike = [choice for choice in choices.values() if choice.name.casefold() == name.casefold()]
        if name not in choices and len(alike) != 1:
            raise InputError(f"no structure is named {name!r}; there are {', '.join(choices)}")
        return choices.get(name) or alike[0]

    def change(
        choice: "RoiChoice", role: RoiRole | None, dose_gy: float | None, weight: float | None
    ) -> None:
        same = role == choice.role
        weight = choice.weight if weight is None and same else weight
        changes = {
            "role": role,
            "dose_gy": dose_gy,
            "weight": weight,
            "why": choice.why if same else FROM_COMMAND_LINE,
        }
        choices[choice.name] = replace(choice, **changes, dose_source=FROM_COMMAND_LINE)  # type: ignore[arg-type]

    for choice in suggested if args.default_goals else ():
        kept = {} if choice.role == RoiRole.TARGET else {"dose_gy": None, "dose_source": ""}
        choices[choice.name] = replace(choice, weight=None, **kept)  # type: ignore[arg-type]
    for name in args.ignore:
        change(find(name), None, None, None)
    for name, dose_gy, weight in args.limit:
        change(find(name), RoiRole.BODY if find(name).role == RoiRole.BODY else RoiRole.OAR, dose_gy, weight)
    for name, dose_gy, weight in args.prescription:
        targets = [choice for choice in choices.values() if choice.role == RoiRole.TARGET]
        if not name and len(targets) != 1:
            raise InputError(f"there are {len(targets)} targets: name one, as in --prescription NAME=GY")
        change(find(name) if name else targets[0], RoiRole.TARGET, dose_gy, weight)

    targets = [choice for choice in choices.values() if choice.role == RoiRole.TARGET]
    if not targets:
        raise InputError(f"no target was recognised among {', '.join(choices)}: give --prescription NAME=GY")
    if unstated := [each for each in targets if each.dose_gy is None or each.dose_source == FROM_NAME]:
        names = ", ".join(each.name for each in unstated)
        raise InputError(
            f"the files state no single prescription for {names}: give --prescription NAME=GY or --ignore NAME"
        )
    return list(choices.values())


def _beams(
    plans: Sequence["PlanGeometry"], args: Namespace
) -> tuple[tuple[float, ...], "PlanGeometry | None", list[str]]:
    """The angles, the plan whose isocentre is used, and what there is to say about the plans."""
    from ml_engine.voltron.geometry import parse_angles

    notes = [f"Plan {each.label}: {remark}." for each in plans if (remark := each.refusal or each.caution)]
    centred = {each.isocentre_mm: each for each in plans if each.isocentre_mm}
    if len(centred) > 1 or (args.gantry is None and len(plans) > 1):
        raise InputError(f"choose a plan with --plan: {', '.join(each.label for each in plans)}")
    if args.gantry is None and (not plans or plans[0].refusal):
        raise InputError(plans[0].refusal if plans else "the case has no RT Plan, so give --gantry")
    angles = plans[0].gantry_deg if args.gantry is None else parse_angles(args.gantry)
    return angles, next(iter(centred.values()), None), notes


def _predict(path: Path, args: Namespace) -> Report:
    from ml_engine.bundles import Bundle
    from ml_engine.formats.case_sources import load_case, write_prediction_archive
    from ml_engine.formats.rtdose import write_prediction
    from ml_engine.patient.dose import Dose
    from ml_engine.patient.grid import linear
    from ml_engine.patient.positions import signs_of
    from ml_engine.patient.roles import with_body
    from ml_engine.planning.choices import archived_choices, build_case, suggest
    from ml_engine.planning.fields import geometry_from
    from ml_engine.planning.goals import default_goals
    from ml_engine.planning.summary import summarise
    from ml_engine.voltron.geometry import check_case
    from ml_engine.voltron.plan_geometry import geometry_of

    _check_out(args.out)
    progress = progress_printer()
    imported = load_case(path, args.structure_set)
    archived = imported.archived
    anatomy = imported.anatomy if archived else with_body(imported.anatomy)
    plans = [geometry_of(plan, anatomy.position) for plan in imported.plans()]
    plans = [each for each in plans if args.plan in ("", each.label)]
    if args.plan and not plans:
        raise InputError(f"no plan of this structure set is labelled {args.plan!r}")
    angles, centred, notes = _beams(plans, args)
    stated = [dose for plan in plans for dose in plan.doses]
    choices = _chosen(archived_choices(archived) if archived else suggest(anatomy, stated), args)
    if archived and args.default_goals:
        archived = replace(archived, goals=default_goals(archived.structures))
    case = build_case(anatomy, choices, centred.isocentre_mm if centred else None, archived)
    check_case(case)

    from ml_engine.voltron.predict import predict  # torch takes seconds to load, so after every check

    prediction = predict(case, angles, Bundle.load(args.model) if args.model else None, progress)
    dose_gy, model, position = prediction.dose_gy, prediction.model_name, anatomy.position
    if args.out.suffix.lower() == ".dcm":
        data = write_prediction(
            dose_gy, case.grid, position, anatomy.identity, fields=geometry_from(angles), model=model
        )
    else:
        on_ct_gy = dose_gy if imported.scanned == case.grid else linear(dose_gy, case.grid, imported.scanned)
        data = write_prediction_archive(
            on_ct_gy, imported.scanned, position, fields=geometry_from(angles), model=model
        )
    args.out.write_bytes(data)

    summary = summarise(case, Dose(dose_gy, case.grid))
    metrics = {each.name: {key: getattr(each, key) for key in DVH_METRICS} for each in summary.histograms}
    goals = {
        goal.structure: {"dose_gy": goal.dose_gy, "weight": goal.penalty} for goal in reversed(case.goals)
    }
    if assumed := [
        each.name for each in choices if each.role and each.dose_gy is None and each.name in goals
    ]:
        notes.append(
            f"No limit is stated for {', '.join(assumed)}, so defaults were used. Limits decide the dose: "
            "to match a plan or a case archive, give its own with --limit NAME=GY[:WEIGHT]."
        )
    return {
        "out": str(args.out),
        "gantry_deg": angles,
        "isocentre_xyz_mm": (signs_of(position) * case.isocentre_mm)[::-1].tolist(),
        "position": position,
        "model": model,
        "max_gy": summary.max_gy,
        "structures": [
            asdict(choice) | goals.get(choice.name, {}) | {"predicted": metrics.get(choice.name)}
            for choice in choices
        ],
        "notes": [*anatomy.notes, *notes],
    }


def _describe(report: Report) -> Iterator[str]:
    yield "Predicted dose, not for treatment."
    isocentre = ", ".join(f"{value:.1f}" for value in report["isocentre_xyz_mm"])
    angles = ", ".join(f"{angle:g}°" for angle in report["gantry_deg"])
    yield f"Gantry {angles}; patient {report['position']}; isocentre ({isocentre}) mm; model {report['model']}"
    for each in report["structures"]:
        if not each["role"]:
            yield f"{each['name']}: left out ({each['why']})"
            continue
        is_target = each["role"] == "target"
        goal = (
            f"{'prescription' if is_target else 'limit'} {each['dose_gy']:g} Gy"
            if each["weight"]
            else "no limit"
        )
        role = "organ" if each["role"] == "oar" else each["role"]
        yield f"{each['name']}: {role} ({each['why']}), {goal} ({each['dose_source'] or 'the default'})"
        if got := each["predicted"]:
            yield f"    predicted mean {got['mean_gy']:.1f}, D95% {got['d95_gy']:.1f}, D2% {got['d2_gy']:.1f} Gy"
    yield from report["notes"]
    yield f"Written to {report['out']}"
