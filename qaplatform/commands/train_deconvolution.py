"""Train a chamber's deconvolution model on simulated linacs, or all the shipped models."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ml_engine.errors import InputError
from qaplatform.console import progress_printer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--detector", help="the chamber's name; without it, every shipped model is trained")
    parser.add_argument(
        "--diameter-mm", type=float, help="the cavity's diameter, if it is not in the catalogue"
    )
    parser.add_argument("--sigma-mm", type=float, help="its blur against a diamond, if that was measured")
    parser.add_argument("--out", type=Path, required=True, help="the folder that gets one folder per model")


def run(args: Namespace) -> int:
    from ml_engine.deconvolution.model import SHIPPED_CHAMBERS, folder_name
    from ml_engine.deconvolution.train import train_simulated
    from ml_engine.formats.scans.model import CHAMBER
    from ml_engine.profiles.detectors import DetectorSpec, find_detector

    if not args.detector and (args.diameter_mm or args.sigma_mm):
        raise InputError("give the chamber's name with --detector")
    for name in [args.detector] if args.detector else SHIPPED_CHAMBERS:
        known = find_detector(name) or DetectorSpec(name, CHAMBER)
        if known.kind != CHAMBER:
            raise InputError(f"{known.name} is not an ion chamber")
        sigma_mm = args.sigma_mm or (None if args.diameter_mm else known.sigma_mm)
        detector = DetectorSpec(known.name, CHAMBER, args.diameter_mm or known.diameter_mm, sigma_mm=sigma_mm)
        if not detector.diameter_mm:
            raise InputError(f"{name} is not in the catalogue: give --diameter-mm")
        bundle, folder = (
            train_simulated(detector, progress=progress_printer()).bundle,
            folder_name(known.name),
        )
        bundle.save(args.out / folder)
        print(
            f"{args.out / folder}: simulated penumbra error {bundle.card.metrics['simulated_penumbra_error_mm']} mm"
        )
    return 0
