"""The starter's error beside always predicting the median, and its speed. All measurements are simulated.

python -m benchmarks.starter [REAL_DATA_FOLDER] [--plans N] [--model FOLDER] [--json]
"""

import json
import sys
import time
import zipfile
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ml_engine.bundles import Bundle
from ml_engine.criteria import LABELS, TG218
from ml_engine.delivery.model import Delivery, PlanBeam
from ml_engine.dose_check.beam_choice import energy_of
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan, read_log
from ml_engine.gpr.examples import rate_table
from ml_engine.gpr.inputs import field_input
from ml_engine.gpr.predict import STARTER, Predictor
from ml_engine.gpr.starter import FAULT_SHARE, against_median, held_out
from ml_engine.simulation.portal import measure
from qaplatform.console import print_table

Pair = tuple[Delivery, Delivery, str]  # planned, delivered and the energy
TOLERANCE_PERCENT = 95.0


def real_plans(folder: Path) -> dict[str, list[PlanBeam]]:
    """Each plan file's photon beams, by its path in the folder."""
    patterns = "plans/*.dcm", "logs/with-plan/*/*.dcm", "dose/dicom/*/RP.dcm", "dose/dicom/*/rtplan.dcm"
    files = {path: path.read_bytes() for pattern in patterns for path in folder.glob(pattern)}
    files |= {path: zipfile.Path(path, "RP.dcm").read_bytes() for path in folder.glob("dose/planned/*.zip")}
    plans = {}
    for path, data in sorted(files.items()):
        name = str(path.relative_to(folder))
        try:
            plans[name] = [beam for beam in parse_plan(data).beams if beam.radiation == "PHOTON"]
        except InputError as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
    return plans


def worst_rates(predictor: Predictor, plans: dict[str, list[PlanBeam]]) -> dict[str, dict[str, float]]:
    """Each plan's lowest predicted rates."""
    lowest = {
        name: predictor.rates([field_input(beam.delivery) for beam in beams]).min(axis=0)
        for name, beams in plans.items()
    }
    return {name: dict(zip(LABELS, rates.round(1).tolist(), strict=True)) for name, rates in lowest.items()}


def real_logs(folder: Path) -> Iterator[Pair]:
    for path in sorted(
        path for name in ("*.bin", "A*.dlg", "*.trf") for path in folder.glob(f"logs/**/{name}")
    ):
        for field in read_log(path).fields:
            if field.meter != "gantry":  # a Dynalog arc has no fluence without its plan
                yield field.planned, field.delivered, field.energy or "6X"


def judge_real(predictor: Predictor, pairs: Iterator[Pair]) -> dict[str, Any]:
    rng, inputs, measured = np.random.default_rng(0), [], []
    for planned, delivered, energy in pairs:
        inputs.append(field_input(planned, delivered))
        measured.append(list(measure(planned, delivered, rng, energy=energy).values()))
    return against_median(predictor.rates(inputs), np.array(measured))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("real_data", nargs="?", type=Path)
    parser.add_argument("--plans", type=int, default=400)
    parser.add_argument("--model", type=Path, default=STARTER)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    predictor, sets = Predictor(Bundle.load(args.model)), {}

    routine = held_out(args.plans, 0, args.workers)
    inputs = [example.planned[0].input() for example in routine]
    predictor.rates(inputs[:4])
    started_s = time.process_time()
    predicted = predictor.rates(inputs)
    ms_per_field = (time.process_time() - started_s) * 1000 / len(inputs)
    sets["simulated plans"] = against_median(predicted, rate_table(routine, LABELS))
    faulty = held_out(args.plans, FAULT_SHARE, args.workers)
    predicted = predictor.rates([example.views[1][0].input() for example in faulty])
    sets[f"simulated logs, {FAULT_SHARE:.0%} faulty"] = against_median(predicted, rate_table(faulty, LABELS))
    plans = real_plans(args.real_data) if args.real_data else {}
    worst = worst_rates(predictor, plans)
    if args.real_data:
        pairs = (
            (beam.delivery, beam.delivery, energy_of(beam)) for beams in plans.values() for beam in beams
        )
        sets["real plans"] = judge_real(predictor, pairs)
        sets["real logs"] = judge_real(predictor, real_logs(args.real_data))

    if args.json:
        speed = {"ms_per_field": ms_per_field, "device": predictor.device.type}
        print(json.dumps(speed | {"sets": sets, "worst_of_real_plans": worst}))
        return
    for name, report in sets.items():
        print(f"{name} ({report[LABELS[0]]['fields']} fields, simulated measurements)")
        for label, row in report.items():
            print(
                f"  {label}: rates {row['mean']:.1f} ± {row['sd']:.1f}, MAE {row['mae']:.2f}, "
                f"the median's {row['median_mae']:.2f}, ratio {row['ratio']}"
            )
    if worst:
        under = sum(rates[TG218.label] < TOLERANCE_PERCENT for rates in worst.values())
        print(
            f"{under} of {len(worst)} real plans are predicted under {TOLERANCE_PERCENT:g}% at {TG218.label}"
        )
        print_table(
            [["Plan", *LABELS], *([name, *map(str, rates.values())] for name, rates in worst.items())]
        )
    print(f"{ms_per_field:.1f} ms of one core a field, on {predictor.device.type}")


if __name__ == "__main__":
    main()
