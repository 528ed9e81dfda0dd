"""Fit the pencil-beam model to one beamlet's dose in water, and save it as a dose model with no training."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("beamlet", type=Path, help="an .npz with dose, spacing_mm and origin_mm")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--name", default="Pencil beam, generic 6 MV")


def run(args: Namespace) -> int:
    from dataclasses import replace

    from ml_engine.bundles import Bundle
    from ml_engine.formats.case_archive import read_beamlet
    from ml_engine.voltron.beam_model import fit_beam_model
    from ml_engine.voltron.model import DoseModel
    from ml_engine.voltron.presets import default_preset

    beam, misfit_percent = fit_beam_model(*read_beamlet(args.beamlet))
    card = DoseModel.untrained(args.name, beam, default_preset()).card
    Bundle(replace(card, metrics={"beamlet_misfit_percent": misfit_percent}), {}).save(args.out)
    print(f"Fitted to {misfit_percent:.2f}% of the peak (root mean square), and saved in {args.out}")
    return 0
