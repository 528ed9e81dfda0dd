"""Predict the dose that beams or arcs would give a case. The result is not for treatment."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ml_engine.errors import InputError
from qaplatform import dose_report, role_options
from qaplatform.console import Report, progress_printer, report_files
from qaplatform.option_files import naming, read_beams, read_calibration, read_goals

if TYPE_CHECKING:
    import numpy as np

    from ml_engine.bundles import Bundle
    from ml_engine.formats.case_sources import ImportedCase
    from ml_engine.patient.anatomy import Anatomy
    from ml_engine.planning.case import PlanningCase
    from ml_engine.planning.dvh_goals import DoseGoal
    from ml_engine.planning.fields import Geometry
    from ml_engine.planning.templates import Template
    from ml_engine.voltron.equipment import Equipment
    from ml_engine.voltron.plan_geometry import PlanGeometry

OF_THE_PLAN = "plan"
GENERAL = "general"


def _goal(text: str) -> role_options.NamedDose:
    name, _, numbers = text.rpartition("=")
    dose, _, weight = numbers.partition(":")
    try:
        goal = name, float(dose.replace(",", ".")), float(weight) if weight else None
    except ValueError:
        raise ArgumentTypeError("write it as NAME=GY or NAME=GY:WEIGHT") from None
    if not math.isfinite(goal[1] + (goal[2] or 0)):
        raise ArgumentTypeError("the dose and the weight must be numbers")
    return goal


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs=1, type=Path, metavar="CASE", help="a DICOM folder, a zip of one, or a case archive")
    add("--out", type=Path, required=True, metavar="FILE", help="an RT Dose (.dcm) or an .npz")
    for option, metavar, kind, text in (
        (
            "--gantry",
            "FIELDS",
            str,
            'angles (0,72,144), arcs (181:179), each with any couch angle (90@270), a preset ("9 equispaced", '
            'C0 to C5) or "plan", the default. Of several geometries, the best is written',
        ),
        ("--prescription", "[NAME=]GY", _goal, "a target and its dose for the whole course"),
        ("--limit", "NAME=GY[:WEIGHT]", _goal, "an organ, or the body, and the dose to stay under"),
        ("--ignore", "NAME", str, "a structure to leave out"),
        ("--goal", "GOAL", str, 'a dose-volume goal, such as "PTV: D95%% >= 50 Gy"'),
        ("--beam", "DIR", Path, "the linac's own beam model for one energy"),
    ):
        add(option, action="append", default=[], type=kind, metavar=metavar, help=f"{text}; may be repeated")
    add("--suggest", type=int, metavar="N", help="search for the best N gantry angles")
    add("--arcs", action="store_true", help="with --suggest, search for N arcs instead")
    add("--goals", type=Path, metavar="FILE", help="dose-volume goals, one a line")
    add(
        "--template",
        metavar="SITE",
        help="the goals for head-and-neck, prostate, breast, lung, brain or tg119",
    )
    add("--default-goals", action="store_true", help="keep only the prescriptions of the case's own goals")
    add(
        "--no-normalise",
        "--no-normalize",
        action="store_true",
        help="never scale the dose to its coverage goal",
    )
    add("--energy", default="", help="such as 6X or 10FFF; by default the RT Plan's, else 6X")
    add("--mlc", default="", metavar="MODEL", help="such as hd120 or agility; by default the RT Plan's")
    add(
        "--ct-calibration", type=Path, metavar="FILE", help="Hounsfield units and relative electron densities"
    )
    add("--plan", default="", metavar="LABEL", help="one of several RT Plans")
    add("--structure-set", default="", metavar="FILE", help="one of several structure sets")
    add_model = parser.add_mutually_exclusive_group().add_argument
    add_model("--site", help="use that site's own model (head-and-neck), or the general one; sets no goals")
    add_model("--model", type=Path, metavar="DIR", help="a model other than the shipped ones")
    add("--json", action="store_true", help="print JSON and nothing else")


def run(args: Namespace) -> int:
    return report_files(args, lambda path: _predict(path, args), dose_report.lines, dose_report.WHEN_BAD)


def _check_out(out: Path) -> None:
    from ml_engine.formats.case_sources import holds_prediction

    if out.suffix.lower() not in (".dcm", ".npz"):
        raise InputError("--out must end in .dcm or .npz")
    if not out.parent.is_dir():
        raise InputError("the folder of --out does not exist")
    if out.exists() and out.stat().st_size and not holds_prediction(out.read_bytes()):
        raise InputError(f"{out.name} exists and is not an earlier prediction, so it is not overwritten")


def _plan(imported: "ImportedCase", args: Namespace) -> tuple["PlanGeometry", list["PlanGeometry"]]:
    """The plan that gives the isocentre and the defaults, which is blank if none does, and all that were asked for."""
    from ml_engine.voltron.plan_geometry import PlanGeometry, geometry_of

    plans = [geometry_of(plan, imported.anatomy.position) for plan in imported.plans()]
    plans = [each for each in plans if args.plan in ("", each.label)]
    if args.plan and not plans:
        raise InputError(f"no plan of this structure set is labelled {args.plan!r}")
    needs_fields = OF_THE_PLAN in _asked(args)
    centred = {each.isocentre_mm: each for each in plans if each.isocentre_mm}
    if len(centred) > 1 or (needs_fields and len(plans) > 1):
        raise InputError(f"choose a plan with --plan: {', '.join(each.label for each in plans)}")
    if needs_fields and (not plans or plans[0].refusal):
        raise InputError(
            plans[0].refusal if plans else "the case has no RT Plan, so give --gantry or --suggest"
        )
    return next(iter([*centred.values(), *plans]), PlanGeometry("")), plans


def _asked(args: Namespace) -> list[str]:
    return [text.strip().lower() for text in args.gantry] or [OF_THE_PLAN] * (args.suggest is None)


def _geometry(text: str, plan: "PlanGeometry", anatomy: "Anatomy", args: Namespace) -> "Geometry":
    from ml_engine.planning.fields import check_isocentres
    from ml_engine.voltron.geometry import parse_geometry

    if text == OF_THE_PLAN:
        # A plan of several energies keeps them on show, unless its usual one is replaced.
        is_mixed = len({field.energy for field in plan.fields}) > 1 and not args.energy
        return plan.fields_for("" if is_mixed else plan.energy)
    check_isocentres(fields := parse_geometry(text, anatomy.position), anatomy.grid)
    return fields


def _equipment(plan: "PlanGeometry", args: Namespace) -> "Equipment":
    """What the options say, else what the given beam models are, else what the plan says."""
    from ml_engine.delivery.mlc import mlc_key
    from ml_engine.planning.fields import energy_named
    from ml_engine.voltron.equipment import Equipment

    beams = tuple(read_beams(args.beam).values())
    own_energy = beams[0].energy if beams and all(beam.energy != "6X" for beam in beams) else "6X"
    mlc = mlc_key(args.mlc) if args.mlc else beams[0].mlc if beams else plan.mlc
    energy = energy_named(args.energy) or plan.energy or own_energy
    return Equipment(beams, mlc, energy, read_calibration(args.ct_calibration))


def _unused_beams(equipment: "Equipment", geometries: Sequence["Geometry"]) -> list[str]:
    energies = {field.energy or equipment.energy for fields in geometries for field in fields}
    used = [equipment.beam_for(energy) for energy in energies or {equipment.energy}]
    unused = [f"{beam.energy} on {beam.mlc}" for beam in equipment.beams if beam not in used]
    if unused and len(unused) == len(equipment.beams):
        raise InputError(f"the beam model is for {unused[0]}, and no field is: check --energy and --mlc")
    return [f"The beam model for {name} fits none of the fields." for name in unused]


def _model(template: "Template | None", args: Namespace) -> tuple["Bundle", list[str]]:
    from ml_engine.bundles import Bundle
    from ml_engine.planning.templates import template_named
    from ml_engine.voltron.shipped import SITES, folder_for

    site, notes = template.model_site if template and args.site is None else "", []
    if args.site not in (None, GENERAL):
        try:
            site = template_named(args.site).model_site
        except InputError:
            raise InputError(f"--site takes {', '.join(SITES)} or {GENERAL}") from None
        notes = (
            [] if site else [f"The site {args.site} has no model of its own, so the general one was used."]
        )
    with naming(folder := args.model or folder_for(site)):
        bundle = Bundle.load(folder)
        if bundle.card.task != "dose":
            raise InputError("it is not a dose model")
    return bundle, notes


def _typed_goals(args: Namespace) -> list["DoseGoal"]:
    from ml_engine.planning.dvh_goals import parse_goal

    goals = list(read_goals(args.goals, customary=True))
    if args.goals and not goals:
        raise InputError(f"{args.goals.name}: it holds no goal")
    for text in args.goal:
        try:
            goals.append(parse_goal(text, customary=True))
        except InputError as error:
            raise InputError(f"--goal {text[:60]!r}: {error}") from None
    return goals


def _predict(path: Path, args: Namespace) -> Report:
    from ml_engine.formats.case_sources import load_case
    from ml_engine.patient.roles import with_body
    from ml_engine.planning.choices import archived_choices, build_case, suggest
    from ml_engine.planning.goals import default_goals
    from ml_engine.planning.templates import template_named
    from ml_engine.voltron.limits import check_case
    from ml_engine.voltron.shipped import check_fields

    _check_out(args.out)
    if args.arcs and args.suggest is None:
        raise InputError("--arcs goes with --suggest; to predict an arc, give one as in --gantry 181:179")
    template = template_named(args.template) if args.template is not None else None
    goals, (bundle, notes) = _typed_goals(args), _model(template, args)

    imported = load_case(path, args.structure_set)
    archived, position = imported.archived, imported.anatomy.position
    anatomy = imported.anatomy if archived else with_body(imported.anatomy)
    plan, plans = _plan(imported, args)
    geometries = [_geometry(text, plan, anatomy, args) for text in _asked(args)]
    equipment = _equipment(plan, args)
    notes += [f"Plan {each.label}: {remark}." for each in plans if (remark := each.refusal or each.caution)]
    notes += _unused_beams(equipment, geometries)

    stated = [dose for each in plans for dose in each.doses]
    suggested = archived_choices(archived) if archived else suggest(anatomy, stated)
    if args.default_goals:
        suggested = tuple(map(role_options.with_default_goals, suggested))
    choices = role_options.chosen(suggested, args.ignore, args.limit, args.prescription)
    if template:
        goals = [*template.goals_for(choices), *goals]
        notes += [
            template.caution(choices, plan.fractions) or f"Template {template.label}: {template.assumes}",
            template.source,
        ]
    if archived and args.default_goals:
        archived = replace(archived, goals=default_goals(archived.structures))
    elif archived:
        goals = [*archived.written_goals, *goals]
    case = build_case(anatomy, choices, plan.isocentre_mm, archived, goals)
    for fields in geometries:
        check_fields(bundle.card, fields)
        check_case(case, fields)

    tried, volumes_gy = _try(case, geometries, bundle, equipment, args)
    _write(args.out, volumes_gy, dose_report.best_of(tried), case, imported)
    report = dose_report.report(case, choices, tried, position)
    return {"out": str(args.out), **report, "notes": [*anatomy.notes, *notes, *report["notes"]]}


def _try(
    case: "PlanningCase",
    geometries: list["Geometry"],
    bundle: "Bundle",
    equipment: "Equipment",
    args: Namespace,
) -> tuple[list[dose_report.Tried], list["np.ndarray"]]:
    """Every geometry's figures. Then the dose of the best, followed by its networks' spread if it has any."""
    # These take seconds to load, so after every check.
    from ml_engine.planning.assessment import assess
    from ml_engine.planning.coverage import stated_coverage_goal
    from ml_engine.planning.disagreement import disagreements
    from ml_engine.progress import within
    from ml_engine.voltron.model import DoseModel
    from ml_engine.voltron.predict import predict
    from ml_engine.voltron.search import suggest_geometry

    progress, model = progress_printer(), DoseModel.from_bundle(bundle)
    if args.suggest is not None:
        found = suggest_geometry(case, args.suggest, args.arcs, equipment, within(progress, 0, 0.7))
        geometries, progress = [*geometries, found], within(progress, 0.7, 1)
    count = len(geometries := list(dict.fromkeys(geometries)))
    # Alone and without a stated coverage, a scaled dose would only be less like the plan that it predicts.
    normalise = not args.no_normalise and (count > 1 or stated_coverage_goal(case) is not None)
    tried = []
    for done, fields in enumerate(geometries):
        prefix = f"geometry {done + 1} of {count}: " * (count > 1)
        share = within(progress, done / count, (done + 1) / count, prefix)
        got = predict(case, fields, model, share, equipment=equipment)
        dose_gy, summary = assess(case, got.dose_gy, normalise)
        spread_gy = None if got.spread_gy is None else got.spread_gy * summary.scale_factor
        spread = {} if spread_gy is None else disagreements(case, spread_gy)
        tried.append(dose_report.Tried(fields, summary, got.model_name, got.beam_names, got.notes, spread))
        if dose_report.best_of(tried) is tried[-1]:
            best_gy = [dose_gy] if spread_gy is None else [dose_gy, spread_gy]
    return tried, best_gy


def _write(
    out: Path,
    volumes_gy: list["np.ndarray"],
    best: dose_report.Tried,
    case: "PlanningCase",
    imported: "ImportedCase",
) -> None:
    from ml_engine.formats.case_sources import write_prediction_archive
    from ml_engine.formats.rtdose import write_prediction
    from ml_engine.patient.grid import linear

    position, grid, identity = imported.anatomy.position, imported.scanned, imported.anatomy.identity
    fields, model, scale = best.fields, best.model, best.summary.scale_factor
    if out.suffix.lower() == ".dcm":
        data = write_prediction(
            volumes_gy[0],
            case.grid,
            position,
            identity,
            fields=fields,
            model=model,
            beams=best.beams,
            scale=scale,
        )
    else:
        dose_gy, *spread_gy = (gy if grid == case.grid else linear(gy, case.grid, grid) for gy in volumes_gy)
        data = write_prediction_archive(
            dose_gy,
            grid,
            position,
            fields=fields,
            model=model,
            scale=scale,
            spread_gy=next(iter(spread_gy), None),
        )
    out.write_bytes(data)
