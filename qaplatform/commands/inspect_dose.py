"""List each structure's volume and doses, from a CT, an RT Structure Set and an RT Dose."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ml_engine.errors import InputError
from qaplatform.console import Report, cause, print_table, progress_printer

DOSES = {"mean_gy": "Mean", "d98_gy": "D98%", "d95_gy": "D95%", "d2_gy": "D2%", "d0_03cc_gy": "D0.03cc"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("case", type=Path, metavar="CASE", help="a DICOM folder, or a zip of one")
    parser.add_argument("--structure-set", default="", metavar="FILE", help="one of several structure sets")
    parser.add_argument("--dose", default="", metavar="FILE", help="one of several RT Doses")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def run(args: Namespace) -> int:
    try:
        report = {"error": None, **_inspect(args)}
    except (InputError, OSError) as error:
        report = {"error": f"{args.case.name}: {cause(error)}", "structures": [], "notes": []}
        print(report["error"], file=sys.stderr)
    if args.json:
        print(json.dumps(report, allow_nan=False))
    elif not report["error"]:
        _print_table(report)
    return int(bool(report["error"]))


def _inspect(args: Namespace) -> Report:
    from ml_engine.formats.case_sources import load_case
    from ml_engine.patient.dvh import Dvh

    progress = progress_printer()
    imported = load_case(args.case, args.structure_set, progress)
    dose, regions = imported.planned_dose(args.dose), imported.anatomy.regions
    structures: list[Report] = []
    notes = list(imported.anatomy.notes)
    for region in regions:
        progress(0.5 + 0.5 * len(structures) / len(regions), "sampling the dose")
        assert region.contours  # only an archive has none, and it has no RT Dose
        dvh, doses_gy = Dvh.of_contours(region.contours, dose), dict.fromkeys(DOSES)
        if dvh.is_known:
            doses_gy |= zip(
                DOSES, (dvh.mean_gy, *map(dvh.dose_gy, (98, 95, 2)), dvh.near_max_gy), strict=True
            )
        elif dvh.volume_cc:
            notes.append(
                f"{dvh.unknown_percent:.1f}% of {region.name} lies outside the dose grid, so its doses are unknown."
            )
        structures.append({"name": region.name, "volume_cc": dvh.volume_cc, **doses_gy})
    return {"structures": structures, "notes": notes}


def _print_table(report: Report) -> None:
    rows = [["Structure", "Volume (cm³)", *(f"{label} (Gy)" for label in DOSES.values())]]
    for each in report["structures"]:
        doses = ("-" if each[key] is None else f"{each[key]:.2f}" for key in DOSES)
        rows.append([each["name"], f"{each['volume_cc']:.3f}", *doses])
    print_table(rows)
    for note in report["notes"]:
        print(note)
