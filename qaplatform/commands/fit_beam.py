"""Fit a beam model to water-tank scans, for check_dose --beam."""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_engine.errors import InputError
from qaplatform.commands import inspect_scan
from qaplatform.console import cause, progress_printer

if TYPE_CHECKING:
    from ml_engine.commissioning.inputs import FitInputs, GivenFactors
    from ml_engine.commissioning.results import Commissioning
    from ml_engine.formats.scans import BeamScan


def _between(low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= float(text) <= high:
            raise ArgumentTypeError(f"{text} is not between {low:g} and {high:g}")
        return float(text)

    return number


def add_arguments(parser: ArgumentParser) -> None:
    inspect_scan.add_arguments(parser)
    ssd: dict[str, Any] = {"type": _between(700, 1200), "metavar": "N"}
    depth: dict[str, Any] = ssd | {"type": _between(5, 300)}
    add = parser.add_argument
    add("--energy", required=True, help="such as 6X or 10FFF; scans of other beams are passed over")
    add("--mlc", required=True, metavar="MODEL", help="such as millennium120, hd120 or agility")
    add("--out", required=True, type=Path, metavar="DIR", help="the folder to write the beam to")
    add("--name", help="what reports call the beam")
    add("--ssd-mm", **ssd, help="for scans whose file does not say")
    add("--detector", metavar="NAME", help="for scans whose file names no model")
    add("--by-leaves", action="store_true", help="the leaves, and not the jaws, shaped the scanned fields")
    add("--hold-out", type=float, action="append", default=[], metavar="MM", help="a square field to test on")
    add("--wedge", action="append", default=[], metavar="ID,ANGLE,FACTOR", help="a wedge to fit to its scans")
    add = parser.add_argument_group("output factors").add_argument
    add("--factors", type=Path, metavar="FILE", help="a table of them, by field size")
    add("--factors-kind", choices=["total", "phantom"], help="default: total, if they look it")
    add("--factors-depth-mm", **depth, help="default: 100")
    add("--factors-ssd-mm", **ssd, help="default: the scans'")
    add("--factors-rows", choices=["x", "y"], help="the side down a matrix, where it does not say")
    add("--factors-column", metavar="HEADING", help="in a table that has several")
    add = parser.add_argument_group("calibration and leaves").add_argument
    add("--cgy-per-mu", type=_between(0.4, 2), metavar="N", help="for 100 x 100 mm; default: 1")
    add("--calibration-depth-mm", **depth, help="default: the depth of the maximum")
    add("--calibration-ssd-mm", **ssd, help="default: 1000")
    add("--transmission-percent", type=_between(0, 10), metavar="N", help="through the leaves")
    add("--leaf-gap-mm", type=_between(-2, 4), metavar="N", help="the dosimetric leaf gap")


def _factors(args: Namespace) -> "GivenFactors":
    from ml_engine.commissioning.inputs import GivenFactors
    from ml_engine.formats.scans import NeedsAnswer
    from ml_engine.formats.scans.output_factors import TableAnswers, read_output_factors

    try:
        values = read_output_factors(
            args.factors, TableAnswers(args.unit, args.factors_rows, args.factors_column)
        )
    except NeedsAnswer as error:
        options = {"unit": "--unit", "rows_are": "--factors-rows", "column": "--factors-column"}
        raise InputError(f"{error}: give {' and '.join(options[fact] for fact in error.facts)}") from error
    return GivenFactors(
        values=tuple(values.items()),
        kind=args.factors_kind or "total",
        is_certain=bool(args.factors_kind),
        depth_mm=args.factors_depth_mm,
        ssd_mm=args.factors_ssd_mm,
    )


def _inputs(args: Namespace) -> "FitInputs":
    from ml_engine.beams.model import Calibration, nominal_mv
    from ml_engine.commissioning.inputs import FitInputs, WedgeFactor, energy_key
    from ml_engine.delivery.mlc import MLCS, mlc_key

    energy, mlc = energy_key(args.energy), mlc_key(args.mlc)
    nominal_mv(energy)
    stated = {
        "gy_per_mu": args.cgy_per_mu and args.cgy_per_mu / 100,
        "depth_mm": args.calibration_depth_mm,
        "ssd_mm": args.calibration_ssd_mm,
    }
    calibration = {name: value for name, value in stated.items() if value}
    return FitInputs(
        name=(args.name or f"Fitted {energy}, {MLCS[mlc].label}")[:200],
        energy=energy,
        mlc=mlc,
        ssd_mm=args.ssd_mm,
        by_leaves=args.by_leaves,
        calibration=Calibration(**calibration) if calibration else None,
        transmission=args.transmission_percent and args.transmission_percent / 100,
        gap_mm=args.leaf_gap_mm,
        wedges=tuple(map(WedgeFactor.parse, args.wedge)),
        held_out_mm=args.hold_out,
    )


def _read_scans(
    args: Namespace, fail: Callable[[Path, InputError | OSError], None]
) -> dict[str, list["BeamScan"]]:
    from ml_engine.profiles.detectors import CATALOGUE, find_detector, with_detector

    stated = find_detector(args.detector)
    if args.detector and not stated:
        raise InputError(f"{args.detector!r} is not one of {', '.join(one.name for one in CATALOGUE)}")
    files: dict[str, list[BeamScan]] = {}
    for path in dict.fromkeys(args.files):
        try:
            scans = [with_detector(scan, stated) for scan in inspect_scan.read(path, args)]
            files[str(path) if path.name in files else path.name] = scans
        except (InputError, OSError) as error:
            fail(path, error)
    return files


def _describe(result: "Commissioning") -> Iterator[str]:
    from ml_engine.commissioning.results import CRITERIA, amount_text

    validation = result.validation
    yield f"{result.beam.name}. {result.beam.source}"
    yield f"\n{'Worst difference':32}{'Fitted':>9}{'Held out':>10}{'Tolerance':>11}"
    for figure, criterion in CRITERIA.items():
        fitted, held = (amount_text(figure, validation.worst(figure, held_out=one)) for one in (False, True))
        mark = "  outside" if figure in validation.exceeded() else ""
        yield f"{criterion.name:32}{fitted:>9}{held:>10}{amount_text(figure, criterion.tolerance):>11}{mark}"
    yield ""
    yield from result.notes
    for one in result.left_out:
        yield f"Left out of {one.file}: {one.scan}, as {one.reason}."


def run(args: Namespace) -> int:
    from ml_engine.beams.model import BEAM_FILE
    from ml_engine.commissioning.curves import NeedsSsd
    from ml_engine.commissioning.procedure import commission

    inputs, errors = _inputs(args), []
    if (args.out / BEAM_FILE).exists():
        raise InputError(f"{args.out} already holds a beam model; choose another folder, or remove that one")

    def fail(path: Path, error: InputError | OSError) -> None:
        errors.append(f"{path.name}: {cause(error)}")
        print(errors[-1], file=sys.stderr)

    files = _read_scans(args, fail)
    try:
        inputs = inputs.model_copy(update={"factors": _factors(args) if args.factors else None})
    except (InputError, OSError) as error:
        fail(args.factors, error)
    if not files:
        return 1
    try:
        result = commission(files, inputs, progress=progress_printer())
    except NeedsSsd as error:
        raise InputError(f"{error}: give --ssd-mm") from error
    result.beam.save(args.out)
    if args.json:
        found = {"left_out": list(map(asdict, result.left_out)), "notes": result.notes, "errors": errors}
        print(json.dumps({"out": str(args.out), **asdict(result.validation), **found}, allow_nan=False))
    else:
        print(*_describe(result), f"Wrote the beam to {args.out}. Give that to check_dose --beam.", sep="\n")
    return int(bool(errors))
