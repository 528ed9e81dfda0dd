"""Recalculate a plan's dose, and compare it with the planning system's and with delivery logs."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ml_engine.errors import InputError
from qaplatform.commands.inspect_dose import DOSES
from qaplatform.console import Report, print_table, progress_printer
from qaplatform.option_files import naming, read_beams, read_calibration, read_goals

if TYPE_CHECKING:
    from ml_engine.dose_check.recalculation import Recalculation
    from ml_engine.dose_check.results import PlanCheck, StructureCheck

_WHEN_BAD: Report = {
    **dict.fromkeys(("verdict", "gamma_pass_rate", "target_difference_percent", "delivered")),
    **{"beams": [], "structures": [], "notes": []},
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("case", type=Path, metavar="CASE", help="a DICOM folder, a zip of one, or an RT Plan alone")
    add(
        "--beam",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a beam model; give one for each energy",
    )
    add(
        "--log",
        type=Path,
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="delivery logs of the plan",
    )
    add("--out", type=Path, metavar="FILE", help="write the recalculated course as an RT Dose")
    add(
        "--ct-calibration",
        type=Path,
        metavar="FILE",
        help="rows of Hounsfield units and relative electron density",
    )
    add("--goals", type=Path, metavar="FILE", help='DVH goals, one a line, such as "PTV: D95%% >= 50 Gy"')
    add("--plan", default="", metavar="FILE", help="one of several RT Plans in the case")
    add("--json", action="store_true", help="print JSON and nothing else")


def run(args: Namespace) -> int:
    errors: list[str] = []
    report = _WHEN_BAD
    try:
        course, check, identity = _check(args)
    except InputError as error:
        errors.append(str(error))
    else:
        report = _report(check) | {"delivered": _delivered(args.log, course, errors) if args.log else None}
        if args.out:
            with _noting(args.out, errors):
                inputs = (args.case, args.ct_calibration, args.goals, *args.log)
                if args.out.resolve() in [path.resolve() for path in inputs if path]:
                    raise InputError("it is one of the files to read, so it is not replaced")
                _write(args.out, course, check, identity)
        if not args.json:
            _print(check, report)
    if errors:
        print(*errors, sep="\n", file=sys.stderr)
    if args.json:
        print(json.dumps({"error": "; ".join(errors) or None, **report}, allow_nan=False))
    return int(bool(errors))


@contextmanager
def _noting(path: Path, errors: list[str]) -> Iterator[None]:
    """Go on past a file that cannot be used."""
    try:
        with naming(path):
            yield
    except InputError as error:
        errors.append(str(error))


def _check(args: Namespace) -> tuple["Recalculation", "PlanCheck", dict[str, str]]:
    from ml_engine.dose_check.beam_choice import choose_beams
    from ml_engine.dose_check.plan_check import check_plan
    from ml_engine.dose_check.recalculation import recalculate
    from ml_engine.formats.plan_case import load_plan_case

    progress, calibration = progress_printer(), read_calibration(args.ct_calibration)
    goals, models = read_goals(args.goals), read_beams(args.beam)
    with naming(args.case):
        case = load_plan_case(args.case, args.plan, lambda done, doing: progress(done / 2, doing))
        beams = choose_beams(case.plan, models.values())
        unused = [
            f"The beam model in {folder.name} ({model.energy}, {model.mlc}) fits none of the plan's beams."
            for folder, model in models.items()
            if model not in beams.models.values()
        ]
        if unused and len(unused) == len(models):
            raise InputError(unused[0][0].lower() + unused[0][1:-1])
        progress(0.5, "calculating the dose")
        notes = (*unused, *case.notes)
        course = recalculate(
            case.plan, case.anatomy, beams, planned=case.planned, calibration=calibration, notes=notes
        )
        progress(0.7, "comparing the doses")
        return course, check_plan(course, goals=goals), case.identity


def _write(path: Path, course: "Recalculation", check: "PlanCheck", identity: dict[str, str]) -> None:
    from ml_engine.formats.dicom import is_dicom, open_dicom
    from ml_engine.formats.rtdose import is_recalculation, write_recalculation

    if path.is_file() and is_dicom(earlier := path.read_bytes()):
        with open_dicom(earlier, pixels=False) as dataset:
            if not is_recalculation(dataset):
                raise InputError("it is a DICOM file that this command did not write, so it is not replaced")
    models = ", ".join(dict.fromkeys(beam.model for beam in check.beams))
    comment = (
        f"All {check.fractions} fractions of plan {course.plan.uid}, with {models}. {' '.join(check.notes)}"
    )
    path.write_bytes(write_recalculation(course.dose, course.patient.position, identity, comment))


def _report(check: "PlanCheck") -> Report:
    return check.model_dump(mode="json") | {"structures": list(map(_structure, check.structures))}


def _structure(structure: "StructureCheck") -> Report:
    """With its recalculated doses under the keys that ``inspect_dose`` has."""
    return structure.model_dump(mode="json") | {
        key: getattr(structure.recalculated, key, None) for key in DOSES
    }


def _delivered(paths: list[Path], course: "Recalculation", errors: list[str]) -> Report | None:
    from ml_engine.dose_check.course import course_dose
    from ml_engine.dose_check.from_logs import distinct_logs, dose_of_visit, linked_fields, visits_of
    from ml_engine.dose_check.prepared import prepare
    from ml_engine.formats import read_log

    logs, records, fractions = {}, [], []
    # A Dynalog cannot tell the two MLCs of 120 leaves apart.
    mlc = "hd120" if any(model.mlc == "hd120" for model in course.beams.models.values()) else None
    for path in paths:
        with _noting(path, errors):
            log = read_log(path, mlc=mlc)
            logs[log] = linked_fields(path.name, log, course.plan)
    visits, prepared = visits_of({log: logs[log] for log in distinct_logs(logs)}), prepare(course)
    for visit in visits:
        with _noting(Path(visit.fields[0].key), errors):
            records.append(dose_of_visit(prepared, course.plan, visit))
            figures = records[-1].model_dump(mode="json", exclude={"basis", "samples", "sample_step_gy"})
            fractions.append({"at": visit.at and visit.at.isoformat(), **figures})
    if not records:
        if not errors:
            errors.append(f"{paths[0].name}: the logs hold no treatment field")
        return None
    planned_gy, change_gy = (
        sum(one.logged_gy for one in records),
        sum(one.logged_change_gy for one in records),
    )
    return {
        "target_change_percent": 100 * change_gy / planned_gy if planned_gy > 0 else None,
        **course_dose(prepared.basis, records).model_dump(mode="json"),
        "fractions": fractions,
    }


def _print(check: "PlanCheck", report: Report) -> None:
    print(f"{check.verdict.replace('_', ' ').upper()}. {check.sentence}")
    for finding in check.findings:
        if finding.message not in check.sentence:
            print(f"  {finding.level.capitalize()}: {finding.message}")
    for each in check.gammas:
        factor = f" by {each.factor:.3f}" if each.options.scaled else ""
        print(f"Gamma at {each.options}{factor}: {each.pass_rate:.1f}% of {each.points:,} points")
    if check.gap_sensitivity_percent is not None:
        print(
            f"A leaf gap 0.5 mm wider changes the target's mean dose by {check.gap_sensitivity_percent:+.1f}%."
        )
    for table in filter(None, (_structure_rows(check), _beam_rows(check), _goal_rows(check))):
        print()
        print_table(table)
    reasons: dict[str, list[str]] = {}
    for beam in check.beams:
        reasons.setdefault(beam.not_judged, []).append(str(beam.number))
    print()
    for reason, numbers in reasons.items():
        if reason:
            print(f"Point dose not judged (beam {', '.join(numbers)}): {reason}")
    print(*check.notes, sep="\n")
    if delivered := report["delivered"]:
        print("", *_delivered_lines(delivered), sep="\n")


def _cell(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def _structure_rows(check: "PlanCheck") -> list[list[str]]:
    heads = [
        "Structure (doses in Gy)",
        "Volume (cm³)",
        "Planned mean",
        "Mean",
        "Difference (%)",
        "D95%",
        "D0.03cc",
    ]
    rows = [
        [
            f"{each.name}{' (target)' * each.is_treated}",
            _cell(each.volume_cc),
            *(_cell(getattr(dose, "mean_gy", None)) for dose in (each.planned, each.recalculated)),
            _cell(each.difference_percent, "+.1f"),
            *(_cell(getattr(each.recalculated, key, None)) for key in ("d95_gy", "d0_03cc_gy")),
        ]
        for each in check.structures
    ]
    return [heads, *rows]


def _beam_rows(check: "PlanCheck") -> list[list[str]]:
    heads = ["Beam (point doses in Gy)", "Energy", "MU", "Planned", "Recalculated", "Difference (%)"]
    rows = [
        [
            f"{each.number} {each.name}",
            each.energy,
            _cell(each.mu, ".1f"),
            *(_cell(gy, ".3f") for gy in (each.planned_gy, each.recalculated_gy)),
            _cell(each.difference_percent, "+.1f"),
        ]
        for each in check.beams
    ]
    return [heads, *rows]


def _goal_rows(check: "PlanCheck") -> list[list[str]]:
    met = {True: " met", False: " MISSED", None: ""}
    rows = [
        [
            f"{each.structure}: {each.goal}",
            _cell(each.planned) + met[each.planned_met],
            _cell(each.recalculated) + met[each.recalculated_met],
        ]
        for each in check.goals
    ]
    return [["Goal", "Planned", "Recalculated"], *rows] if rows else []


def _delivered_lines(delivered: Report) -> Iterator[str]:
    from ml_engine.dose_check.delivered_results import DoseChange, Effect

    yield f"The logged beams changed the target's mean dose by {_cell(delivered['target_change_percent'], '+.2f')}%."
    for number, fraction in enumerate(delivered["fractions"], 1):
        yield f"Fraction {number} ({fraction['at'] or 'time unknown'}): {DoseChange(**fraction['change']).sentence}"
        for field in (field for field in fraction["fields"] if field["effect"]):
            which = field["key"] or "which has no log and counts as missed"
            yield f"  Beam {field['beam']}, {which}: {Effect(**field['effect']).words}"
        yield from (f"  {words}" for words in (*fraction["unassessed"], *fraction["notes"]))
    yield delivered["sentence"]
