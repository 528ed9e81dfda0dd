"""Remove an ion chamber's blur from water-tank profiles."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ml_engine.errors import InputError
from qaplatform.commands import inspect_scan
from qaplatform.console import Report, progress_printer, report_files

if TYPE_CHECKING:
    from ml_engine.deconvolution.model import Model
    from ml_engine.deconvolution.predict import Outcome
    from ml_engine.formats.scans import Scan
    from ml_engine.profiles.detectors import Detector


def add_arguments(parser: ArgumentParser) -> None:
    inspect_scan.add_arguments(parser)
    parser.add_argument("--detector", metavar="NAME", help="for scans whose file names none that is known")
    parser.add_argument(
        "--model", type=Path, metavar="DIR", help="a model's folder, in place of the shipped one"
    )
    parser.add_argument(
        "--export", choices=["w2cad", "mcc", "rfa300", "csv"], help="write NAME-corrected files"
    )
    parser.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="where to (default: here)")
    parser.add_argument("--ssd-mm", type=float, help="for an export, where a file does not say")


@cache
def _model_for(detector: "Detector") -> "Model":
    from ml_engine.deconvolution.model import shipped_model

    if model := shipped_model(detector):
        return model
    from ml_engine.deconvolution.train import train_simulated

    return train_simulated(detector, progress=progress_printer())


def _correct(scan: "Scan", stated: "Detector | None", model: "Model | None") -> "Outcome":
    from ml_engine.deconvolution.predict import Outcome, deconvolve, reason_to_skip
    from ml_engine.profiles.detectors import find_detector

    detector = find_detector(scan.detector) or stated
    if detector is None or reason_to_skip(scan, detector):
        return deconvolve(scan, detector)
    if model and model.detector != detector.name:
        return Outcome(scan, f"the model is for the {model.detector}, not the {detector.name}")
    return deconvolve(scan, detector, model or _model_for(detector))


def _export(path: Path, outcomes: list["Outcome"], args: Namespace) -> str:
    from ml_engine.formats.scans import EXPORTS, write_scans

    scans = [o.scan for o in outcomes if o.scan.corrected or o.scan.kind == "depth_dose"]
    if not any(scan.corrected for scan in scans):
        why = next((o.skipped for o in outcomes if o.scan.kind == "profile"), "it holds no profiles")
        raise InputError(f"nothing was corrected, so nothing is exported ({why})")
    data = write_scans([replace(scan, ssd_mm=scan.ssd_mm or args.ssd_mm) for scan in scans], args.export)
    target = args.out / f"{path.stem}-corrected{EXPORTS[args.export].suffix}"
    if target.exists():
        raise InputError(f"{target} already exists")
    args.out.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data)
    return str(target)


def _describe(report: Report) -> Iterator[str]:
    for number, scan in enumerate(report["scans"], 1):
        yield f"{number}. {scan['label']}"
        if scan["skipped"]:
            yield f"   left as it was: {scan['skipped']}"
        else:
            yield f"   corrected: {scan['corrected']}; blurred again, within {scan['reblur_percent']:.1f}%"
            yield f"   {inspect_scan.metrics_in_words(scan)}"
    if report["exported"]:
        yield f"wrote the corrected profiles and any depth doses to {report['exported']}"


def run(args: Namespace) -> int:
    from ml_engine.bundles import Bundle
    from ml_engine.deconvolution.model import Model
    from ml_engine.profiles.detectors import CATALOGUE, Detector, find_detector

    model = Model.from_bundle(Bundle.load(args.model)) if args.model else None
    stated = find_detector(args.detector)
    if model and not stated:
        stated = Detector(args.detector or model.detector, "chamber")
    if args.detector and not stated:
        known = ", ".join(detector.name for detector in CATALOGUE)
        raise InputError(
            f"{args.detector!r} is not one of {known}. Build its model with train_deconvolution."
        )

    def inspect(path: Path) -> Report:
        outcomes = [_correct(scan, stated, model) for scan in inspect_scan.read(path, args)]
        scans = [
            inspect_scan.report_scan(o.scan, o.shape)
            | {"skipped": o.skipped, "reblur_percent": o.reblur_percent}
            for o in outcomes
        ]
        return {"scans": scans, "exported": _export(path, outcomes, args) if args.export else None}

    return report_files(args, inspect, _describe, {"scans": [], "exported": None})
