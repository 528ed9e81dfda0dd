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
    from ml_engine.deconvolution.predict import Deconvolved
    from ml_engine.formats.scans import BeamScan
    from ml_engine.profiles.detectors import DetectorSpec


def add_arguments(parser: ArgumentParser) -> None:
    inspect_scan.add_arguments(parser)
    parser.add_argument("--detector", metavar="NAME", help="for scans whose file names no model")
    parser.add_argument("--overrule-detector", action="store_true", help="the files name the wrong detector")
    parser.add_argument(
        "--model", type=Path, metavar="DIR", help="a model's folder, in place of the shipped one"
    )
    parser.add_argument(
        "--export", choices=["w2cad", "mcc", "rfa300", "csv"], help="write NAME-corrected files"
    )
    parser.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="where to (default: here)")
    parser.add_argument("--ssd-mm", type=float, help="for an export, where a file does not say")
    parser.add_argument(
        "--wedge-direction",
        choices=["left", "right", "target", "gun"],
        help="where a wedge's thin end points, for an export, where a file does not say",
    )
    parser.add_argument("--beam", help="export only this beam, such as '6 MV FFF'")


@cache
def _model_for(detector: "DetectorSpec") -> "Model":
    from ml_engine.deconvolution.model import shipped_model

    if model := shipped_model(detector):
        return model
    from ml_engine.deconvolution.train import train_simulated

    return train_simulated(detector, progress=progress_printer())


def _correct(
    scan: "BeamScan", stated: "DetectorSpec | None", model: "Model | None", overrule: bool
) -> "Deconvolved":
    from ml_engine.deconvolution.predict import Deconvolved, deconvolve, reason_to_skip
    from ml_engine.profiles.detectors import CATALOGUE, find_detector, with_detector

    catalogue = [*CATALOGUE, *([stated] if stated else [])]
    scan = with_detector(scan, stated, catalogue, overrule)
    detector = find_detector(scan.detector, catalogue)
    if detector is None or reason_to_skip(scan, detector):
        return deconvolve(scan, detector)
    if model and model.detector != detector.name:
        return Deconvolved(scan, f"the model is for the {model.detector}, not the {detector.name}")
    return deconvolve(scan, detector, model or _model_for(detector))


def _is_exported_depth_dose(scan: "BeamScan", export: str) -> bool:
    """Whether this is a depth dose that the format can hold. A partial one cannot be put as a percentage."""
    from ml_engine.formats.scans import EXPORTS

    return scan.kind == "depth_dose" and (scan.passes_maximum or not EXPORTS[export].relative)


def _completed(scan: "BeamScan", args: Namespace) -> "BeamScan":
    direction = scan.wedge_direction or (args.wedge_direction if scan.wedged else None)
    return replace(scan, ssd_mm=scan.ssd_mm or args.ssd_mm, wedge_direction=direction)


def _export(path: Path, outcomes: list["Deconvolved"], args: Namespace) -> str:
    from ml_engine.formats.scans import EXPORTS, write_scans

    if args.beam:
        beams = " or ".join(dict.fromkeys(o.scan.beam or "one of unknown energy" for o in outcomes))
        outcomes = [o for o in outcomes if o.scan.beam.lower() == args.beam.lower()]
        if not outcomes:
            raise InputError(f"it holds no scan of {args.beam}: choose {beams}")
    scans = [o.scan for o in outcomes if o.scan.corrected or _is_exported_depth_dose(o.scan, args.export)]
    if not any(scan.corrected for scan in scans):
        why = next((o.skipped for o in outcomes if o.scan.kind == "profile"), "it holds no profiles")
        raise InputError(f"nothing was corrected, so nothing is exported ({why})")
    data = write_scans([_completed(scan, args) for scan in scans], args.export)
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
    if report["left_out"]:
        yield f"left out of it, as partial depth doses: {', '.join(map(str, report['left_out']))}"


def run(args: Namespace) -> int:
    from ml_engine.bundles import Bundle
    from ml_engine.deconvolution.model import Model
    from ml_engine.profiles.detectors import CATALOGUE, DetectorSpec, find_detector

    model = Model.from_bundle(Bundle.load(args.model)) if args.model else None
    stated = find_detector(args.detector)
    if model and not stated:
        stated = find_detector(args.detector or model.detector) or DetectorSpec(
            args.detector or model.detector, "chamber"
        )
    if args.overrule_detector and not args.detector:
        raise InputError("give the right detector with --detector")
    if args.detector and not stated:
        known = ", ".join(detector.name for detector in CATALOGUE)
        raise InputError(
            f"{args.detector!r} is not one of {known}. Build its model with train_deconvolution."
        )

    def inspect(path: Path) -> Report:
        outcomes = [
            _correct(scan, stated, model, args.overrule_detector) for scan in inspect_scan.read(path, args)
        ]
        scans = [
            inspect_scan.report_scan(o.scan, o.shape)
            | {"skipped": o.skipped, "reblur_percent": o.reblur_percent}
            for o in outcomes
        ]
        left_out = [
            number
            for number, o in enumerate(outcomes, 1)
            if args.export
            and o.scan.kind == "depth_dose"
            and not _is_exported_depth_dose(o.scan, args.export)
        ]
        exported = _export(path, outcomes, args) if args.export else None
        return {"scans": scans, "exported": exported, "left_out": left_out}

    return report_files(args, inspect, _describe, {"scans": [], "exported": None, "left_out": []})
