"""Read water-tank scans and print their metrics."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ml_engine.errors import InputError
from qaplatform.console import Report, add_file_arguments, report_files

if TYPE_CHECKING:
    from ml_engine.formats.scans import BeamScan

_FACTS = (
    "kind",
    "label",
    "axis",
    "mirrored",
    "depth_mm",
    "offset_mm",
    "offset_inline_mm",
    "field_mm",
    "field_centre_mm",
    "medium",
    "ssd_mm",
    "energy",
    "detector",
    "corrected",
)
_SHOWN = {
    "width_mm": "width {:.1f} mm",
    "centre_mm": "centre {:+.1f} mm",
    "penumbra_left_mm": "left penumbra {:.2f} mm",
    "penumbra_right_mm": "right penumbra {:.2f} mm",
    "flatness_percent": "flatness {:.1f}%",
    "unflatness": "unflatness {:.3f}",
    "symmetry_percent": "symmetry {:.1f}%",
    "dmax_mm": "maximum at {:.1f} mm",
    "pdd_100_percent": "{:.1f}% at 100 mm",
    "pdd_200_percent": "{:.1f}% at 200 mm",
    "r50_mm": "R50 {:.1f} mm",
}


def add_arguments(parser: ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--unit", choices=["mm", "cm"], help="of positions, where a file does not say")
    parser.add_argument(
        "--axis",
        choices=["crossline", "inline", "diagonal", "depth"],
        help="where a file does not say; crossline for an RFA300 file whose X is, unusually, crossline",
    )


def read(path: Path, args: Namespace) -> list["BeamScan"]:
    from ml_engine.formats.scans import Answers, NeedsAnswer, read_scans

    try:
        return read_scans(path, Answers(args.unit, args.axis, x_is_crossline=args.axis == "crossline"))
    except NeedsAnswer as error:
        raise InputError(f"{error}: give {' and '.join(f'--{fact}' for fact in error.facts)}") from error


def report_scan(scan: "BeamScan", shape: str | None = None) -> Report:
    from ml_engine.profiles.metrics import measure

    metrics, message = measure(scan, shape)
    points = {"position_mm": scan.position_mm.tolist(), "signal": scan.signal.tolist()}
    found = {"metrics": metrics and vars(metrics), "message": message}
    return {name: getattr(scan, name) for name in _FACTS} | found | points


def metrics_in_words(scan: Report) -> str:
    metrics = scan["metrics"] or {}
    shown = [text.format(metrics[key]) for key, text in _SHOWN.items() if metrics.get(key) is not None]
    if metrics.get("shape", "flattened") != "flattened":
        shown.append("edges at the inflection points")
    if metrics.get("stray_readings"):
        shown.append(f"{metrics['stray_readings']} stray reading(s) left out")
    return scan["message"] or ", ".join(shown)


def describe(report: Report) -> Iterator[str]:
    for number, scan in enumerate(report["scans"], 1):
        yield f"{number}. {scan['label']}; {scan['detector'] or 'detector not named'}"
        if scan["corrected"]:
            yield f"   corrected: {scan['corrected']}"
        yield f"   {metrics_in_words(scan)}"


def run(args: Namespace) -> int:
    return report_files(
        args,
        lambda path: {"scans": [report_scan(scan) for scan in read(path, args)]},
        describe,
        {"scans": []},
    )
