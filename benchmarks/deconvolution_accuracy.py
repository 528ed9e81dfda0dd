"""How well scans are deconvolved: on simulated scans with the paper's split, and on real pairs.

The real pairs need QAPLATFORM_REAL_DATA. No shipped model was trained on them.
"""

import csv
import json
import os
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ml_engine.deconvolution import clinic, evaluate, paper
from ml_engine.deconvolution.model import SHIPPED_CHAMBERS, Model, shipped_model
from ml_engine.deconvolution.pairs import Pair
from ml_engine.deconvolution.predict import deconvolve, sharpen
from ml_engine.deconvolution.response import Response
from ml_engine.formats.scans import read_scans
from ml_engine.profiles.detectors import CATALOGUE
from ml_engine.simulation.scans import Linac, Tank

DETECTORS = {detector.name: detector for detector in CATALOGUE}
OTHER_LINAC = Linac(source_mm=1.1, electron_mm=0.75, far_electrons=0.38, head_scatter=0.08, leaf_end=0.1)
OTHER_TANK = Tank(step_mm=0.3, noise=0.0015, jitter_mm=0.02, ssd_mm=1000)


def shipped(name: str) -> Model:
    model = shipped_model(DETECTORS[name])
    assert model is not None
    return model


def simulated(name: str, compare: bool = True) -> dict[str, Any]:
    """The chamber is not quite what the catalogue says: its blur is 4% wider, with more from the wall."""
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
        scores = [evaluate.score(evaluate.MEASURED, pair, pair.chamber) for pair in test]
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
    """Field sizes count equally: each has the same five depths."""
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
        "sigma_mm": own["response_sigma_mm"],
    }
    for title, fields in (("shipped", evaluate.by_field(scores)), ("clinic, held out", own["fields"])):
        report[title] = {
            "4 to 10 cm": pooled(field for field in fields if field["field_mm"] <= 100),
            "fields": fields,
            "made_worse_mm": evaluate.fields_made_worse(fields),
        }
    return report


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
    report: dict[str, Any] = {"simulated": {}, "real": {}}
    if args.only != "real":
        report["simulated"] = {name: simulated(name) for name in SHIPPED_CHAMBERS[:3]}
    if args.only != "simulated" and (folder := os.environ.get("QAPLATFORM_REAL_DATA")):
        report["real"] = {name: real(real_pairs(Path(folder), name)) for name in ("microdiamond", "diode")}
    if args.json:
        print(json.dumps(report))
        return
    for name, found in report["simulated"].items():
        for title in ("same linac", "another linac"):
            show(f"Simulated {name}, {title}", found[title])
    for name, found in report["real"].items():
        for title in ("shipped", "clinic, held out"):
            show(f"Real, {name}, 4 to 10 cm: {title}", found[title]["4 to 10 cm"])
            for field in found[title]["fields"]:
                before, after = (field["methods"][key] for key in (evaluate.MEASURED, evaluate.NETWORK))
                errors = f"{before['penumbra_error_mm']:.2f} → {after['penumbra_error_mm']:.2f} mm"
                print(
                    f"  {field['field_mm']:g} mm: {errors}, gamma {before['gamma_percent']} → {after['gamma_percent']}%"
                )
        print(f"  fitted σ {found['sigma_mm']} mm; skipped: {found['skipped'] or 'none'}")


if __name__ == "__main__":
    main()
