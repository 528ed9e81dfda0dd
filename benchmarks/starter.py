"""The starter's error beside always predicting the median, and its speed. All measurements are simulated.

python -m benchmarks.starter [REAL_DATA_FOLDER] [--plans N] [--model FOLDER] [--json]
"""

import json
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ml_engine.bundles import Bundle
from ml_engine.criteria import LABELS
from ml_engine.delivery.model import Delivery
from ml_engine.gpr.examples import rate_table
from ml_engine.gpr.inputs import field_input
from ml_engine.gpr.predict import STARTER, Predictor
from ml_engine.gpr.starter import FAULT_SHARE, against_median, held_out
from ml_engine.simulation.portal import measure


def real_beams(folder: Path) -> Iterator[tuple[Delivery, Delivery]]:
    from ml_engine.formats import read_plan

    for path in sorted([*folder.glob("plans/*.dcm"), *folder.glob("logs/with-plan/*/*.dcm")]):
        for beam in read_plan(path).beams:
            if beam.radiation == "PHOTON":
                yield beam.delivery, beam.delivery


def real_logs(folder: Path) -> Iterator[tuple[Delivery, Delivery]]:
    from ml_engine.formats import read_log

    for path in sorted(
        path for name in ("*.bin", "A*.dlg", "*.trf") for path in folder.glob(f"logs/**/{name}")
    ):
        for field in read_log(path).fields:
            if field.meter != "gantry":  # a Dynalog arc has no fluence without its plan
                yield field.planned, field.delivered


def judge_real(predictor: Predictor, pairs: Iterator[tuple[Delivery, Delivery]]) -> dict[str, Any]:
    rng, inputs, measured = np.random.default_rng(0), [], []
    for planned, delivered in pairs:
        inputs.append(field_input(planned, delivered))
        measured.append(list(measure(planned, delivered, rng).values()))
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
    if args.real_data:
        sets["real plans"] = judge_real(predictor, real_beams(args.real_data))
        sets["real logs"] = judge_real(predictor, real_logs(args.real_data))

    if args.json:
        print(json.dumps({"ms_per_field": ms_per_field, "device": predictor.device.type, "sets": sets}))
        return
    for name, report in sets.items():
        print(f"{name} ({report[LABELS[0]]['fields']} fields, simulated measurements)")
        for label, row in report.items():
            print(
                f"  {label}: rates {row['mean']:.1f} ± {row['sd']:.1f}, MAE {row['mae']:.2f}, "
                f"the median's {row['median_mae']:.2f}, ratio {row['ratio']}"
            )
    print(f"{ms_per_field:.1f} ms of one core a field, on {predictor.device.type}")


if __name__ == "__main__":
    main()
