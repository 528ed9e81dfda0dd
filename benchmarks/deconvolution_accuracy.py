"""How well scans are deconvolved: on simulated scans with the paper's split, and on real pairs.

The real pairs need QAPLATFORM_REAL_DATA. No shipped model was trained on them.
"""

import csv
import json
import os
from argparse import ArgumentParser
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ml_engine.deconvolution import clinic, evaluate, paper, train
from ml_engine.deconvolution.model import SHIPPED_CHAMBERS, Model, shipped_model
from ml_engine.deconvolution.pairs import Pair
from ml_engine.deconvolution.predict import MAX_STEP_IN_SIGMAS, deconvolve, reason_to_skip, sharpen
from ml_engine.formats.scans import BeamScan, read_scans
from ml_engine.profiles.detectors import CATALOGUE, find_detector
from ml_engine.profiles.metrics import profile_metrics
from ml_engine.profiles.response import Response
from ml_engine.simulation.scans import SimulatedLinac, Tank, dose, scan_of

DETECTORS = {detector.name: detector for detector in CATALOGUE}
OTHER_LINAC = SimulatedLinac(
    source_mm=1.1, electron_mm=0.75, far_electrons=0.38, head_scatter=0.08, leaf_end=0.1
)
OTHER_TANK = Tank(step_mm=0.3, noise=0.0015, jitter_mm=0.02, ssd_mm=1000)


def shipped(name: str) -> Model:
    model = shipped_model(DETECTORS[name])
    assert model is not None
    return model


def simulated(name: str, compare: bool = True) -> dict[str, Any]:
    """Score the models on a simulated chamber that blurs 4% more than its catalogue entry, more from the wall."""
    detector, rng = DETECTORS[name], np.random.default_rng(2021)
    response = Response.with_sigma(1.04 * detector.blur_mm, (detector.diameter_mm or 0) / 2, wall=0.6)
    training = paper.simulate_pairs(response, paper.TRAINING_FIELDS_MM, paper.TRAINING_DEPTHS_MM, rng)
    validation = paper.simulate_pairs(response, paper.TRAINING_FIELDS_MM, paper.VALIDATION_DEPTHS_MM, rng)
    models = {"paper's network": paper.train_paper(detector, training, simulated=True)}
    report: dict[str, Any] = {}
    if compare:
        models |= {"clinic model": clinic.refine(shipped(name), training), "shipped model": shipped(name)}
        models["best of the sweep"], trials = paper.sweep(detector, training, validation, simulated=True)
        report["sweep"] = [vars(trial) for trial in trials]
    for title, setup in (
        ("same linac", (paper.LINAC, paper.TANK)),
        ("another linac", (OTHER_LINAC, OTHER_TANK)),
    ):
        test = paper.simulate_pairs(response, paper.TEST_FIELDS_MM, paper.TEST_DEPTHS_MM, rng, *setup)
        scores = [evaluate.score(evaluate.UNCORRECTED, pair, pair.chamber) for pair in test]
        scores += [
            evaluate.score(key, p, sharpen(p.chamber, model)) for key, model in models.items() for p in test
        ]
        report[title] = evaluate.summarise(scores)
    return report


def real_pairs(folder: Path, reference: str) -> list[Pair]:
    scans = cache(lambda name: read_scans(folder / name))
    with (folder / "scans/pairs.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["reference"] == reference]
    return [
        Pair(*(scans(row[f"{side}_file"])[int(row[f"{side}_scan"])] for side in ("chamber", "reference")))
        for row in rows
    ]


def pooled(fields: Iterable[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Average the figures over field sizes, which count equally since each has the same five depths."""
    methods = [field["methods"] for field in fields]
    return {
        method: {
            key: round(float(np.mean([one[method][key] for one in methods])), 3)
            for key in figures
            if key != "profiles"
        }
        for method, figures in methods[0].items()
    }


def real(pairs: Sequence[Pair]) -> dict[str, Any]:
    model = shipped("IBA CC13")
    outcomes = [deconvolve(pair.chamber, DETECTORS["IBA CC13"], model) for pair in pairs]
    scores = evaluate.score_baselines(pairs, model.response.sigma_mm)
    scores += [
        evaluate.score(evaluate.NETWORK, p, outcome.scan) for p, outcome in zip(pairs, outcomes, strict=True)
    ]
    own = clinic.train_clinic(model, pairs).bundle.card.metrics
    report: dict[str, Any] = {
        "skipped": [o.skipped for o in outcomes if o.skipped],
        "3 mm steps": thinned(pairs),
        "by depth": by_depth(pairs, [outcome.scan for outcome in outcomes]),
        "sigma_mm": own["response_sigma_mm"],
    }
    for title, fields in (("shipped", evaluate.by_field(scores)), ("clinic, held out", own["fields"])):
        report[title] = {
            "4 to 10 cm": pooled(field for field in fields if field["field_mm"] <= 100),
            "fields": fields,
            "made_worse_mm": evaluate.fields_made_worse(fields),
        }
    return report


def by_depth(pairs: Sequence[Pair], results: Sequence[BeamScan]) -> dict[str, float]:
    """How much wider than the reference's the corrected penumbra is, in fields of 4 to 10 cm."""
    errors_mm: dict[Any, list[float]] = defaultdict(list)
    for pair, result in zip(pairs, results, strict=True):
        if pair.field_mm <= 100:
            found = evaluate.score(evaluate.NETWORK, pair, result)
            errors_mm[f"{pair.chamber.depth_mm:g} mm"] += [found.left_mm, found.right_mm]
    return {depth: round(float(np.mean(own)), 2) for depth, own in errors_mm.items()}


def coarse_steps(name: str, linacs: int = 100) -> dict[str, dict[str, float]]:
    """The penumbra's error by the step, in σ of the chamber, on simulated fields of 2 to 30 cm."""
    model, rng = shipped(name), np.random.default_rng(2022)
    errors_mm = defaultdict(list)
    for _ in range(linacs):
        field_mm, depth_mm = float(np.exp(rng.uniform(np.log(20), np.log(300)))), rng.uniform(15, 300)
        x_mm, values = dose(SimulatedLinac.random(rng), field_mm, depth_mm)
        truth = profile_metrics(BeamScan.from_points("profile", x_mm, values))
        for sigmas in (0.5, 1.0, 1.3, MAX_STEP_IN_SIGMAS, 2.0):
            tank = Tank(sigmas * model.response.sigma_mm)
            moved_mm = x_mm + rng.uniform(
                0, tank.step_mm
            )  # so that an edge falls anywhere between two readings
            measured = scan_of(moved_mm, values, field_mm, depth_mm, model.response, tank, rng)
            found = profile_metrics(sharpen(measured, model), truth.shape)
            if found.penumbra_mm and truth.penumbra_mm:
                errors_mm[f"{sigmas:g}σ"].append(abs(found.penumbra_mm - truth.penumbra_mm))
    return {
        step: {"mean_mm": round(float(np.mean(own)), 2), "p95_mm": round(float(np.quantile(own, 0.95)), 2)}
        for step, own in errors_mm.items()
    }


def thinned(pairs: Sequence[Pair]) -> dict[str, dict[str, Any]]:
    """The shipped model on every third reading of the real scans of 4 to 10 cm, from each of three starts."""
    scores = []
    for pair in (pair for pair in pairs if pair.field_mm <= 100):
        for start in range(3):
            at_mm, signal = pair.chamber.position_mm[start::3], pair.chamber.signal[start::3]
            coarse = replace(pair.chamber, position_mm=at_mm, signal=signal)
            outcome = deconvolve(coarse, DETECTORS["IBA CC13"], shipped("IBA CC13"))
            scores.append(evaluate.score("refused" if outcome.skipped else "corrected", pair, outcome.scan))
    return evaluate.summarise(scores)


def ptw_profiles(folder: Path) -> dict[str, int]:
    """What becomes of each real PTW profile. A chamber without a shipped model has one built."""
    model_for = cache(lambda detector: shipped_model(detector) or train.train_simulated(detector))
    outcomes: Counter[str] = Counter()
    for path in sorted((folder / "scans/mcc").iterdir()):
        for scan in (scan for scan in read_scans(path) if scan.kind == "profile"):
            detector = find_detector(scan.detector)
            reason = reason_to_skip(scan, detector) or deconvolve(scan, detector, model_for(detector)).skipped
            outcomes[reason or f"corrected: {scan.detector}"] += 1
    return dict(outcomes)


def show(title: str, methods: dict[str, dict[str, float]]) -> None:
    print(f"\n{title:<44}{'penumbra':>9}{'per edge':>9}{'gamma':>8}")
    for method, found in methods.items():
        errors = f"{found['penumbra_error_mm']:6.3f} mm{found['edge_error_mm']:6.3f} mm"
        print(f"  {method:<42}{errors}{found['gamma_percent']:7.2f}%")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["simulated", "real"])
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)  # threads change the order of sums, and so where training ends
    report: dict[str, Any] = {"simulated": {}, "steps": {}, "real": {}, "ptw": {}}
    if args.only != "real":
        report["simulated"] = {name: simulated(name) for name in SHIPPED_CHAMBERS[:3]}
        report["steps"] = {name: coarse_steps(name) for name in ("PTW 31022", "PTW 31010", "IBA CC13")}
    if args.only != "simulated" and (folder := os.environ.get("QAPLATFORM_REAL_DATA")):
        report["real"] = {name: real(real_pairs(Path(folder), name)) for name in ("microdiamond", "diode")}
        report["ptw"] = ptw_profiles(Path(folder))
    if args.json:
        print(json.dumps(report))
        return
    for name, found in report["simulated"].items():
        for title in ("same linac", "another linac"):
            show(f"Simulated {name}, {title}", found[title])
    for name, found in report["steps"].items():
        steps = (f"{step}: {one['mean_mm']} mm, 95% within {one['p95_mm']}" for step, one in found.items())
        print(f"\nSimulated {name}, by step\n  " + "\n  ".join(steps))
    for outcome, count in report["ptw"].items():
        print(f"{count:3d} real PTW profile(s): {outcome}")
    for name, found in report["real"].items():
        show(f"Real, {name}, 4 to 10 cm: 3 mm steps", found["3 mm steps"])
        for title in ("shipped", "clinic, held out"):
            show(f"Real, {name}, 4 to 10 cm: {title}", found[title]["4 to 10 cm"])
            for field in found[title]["fields"]:
                before, after = (field["methods"][key] for key in (evaluate.UNCORRECTED, evaluate.NETWORK))
                errors = f"{before['penumbra_error_mm']:.2f} → {after['penumbra_error_mm']:.2f} mm"
                print(
                    f"  {field['field_mm']:g} mm: {errors}, gamma {before['gamma_percent']} → {after['gamma_percent']}%"
                )
        print(f"  shipped model's penumbra less the reference's, by depth: {found['by depth']}")
        print(f"  fitted σ {found['sigma_mm']} mm; skipped: {found['skipped'] or 'none'}")


if __name__ == "__main__":
    main()
