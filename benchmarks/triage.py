"""Failures caught and measurements spared on real plans, in nested cross-validation.

Each outer fold is judged by a model, a cut-off and an interval that never saw it. The last two
come from an inner cross-validation of the other folds, as they do when a clinic trains a model.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np

from ml_engine.gpr import boosting, calibration, evaluate
from qaplatform.console import progress_printer

TARGET = "gpr_3_3"
LIMIT_PERCENT = 95.0
OUTER_FOLDS, INNER_FOLDS = 10, 5


def read_plans(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Features and rates. The other measured rate and the order of measurement would leak, so they go."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if name != "plan_order" and not name.startswith("gpr_")]
    features = np.array([[float(row[name] or "nan") for name in names] for row in rows])
    return features, np.array([float(row[TARGET]) for row in rows])


def one_split(
    features: np.ndarray, rates: np.ndarray, seed: int, sensitivity: float
) -> dict[str, float | None]:
    plans, failed = np.arange(len(rates)), rates < LIMIT_PERCENT  # the file names no patients
    outer = boosting.assign_folds(plans, failed, OUTER_FOLDS, seed)
    predicted, low, high, median = np.empty((4, len(rates)))
    cleared = np.empty(len(rates), dtype=bool)
    for fold in range(OUTER_FOLDS):
        test, train = outer == fold, outer != fold
        inner = boosting.assign_folds(plans[train], failed[train], INNER_FOLDS, seed)
        model, held_out = boosting.cross_fit(features[train], rates[train], inner, seed=seed)
        predicted[test] = model.predict(features[test])
        cutoff = calibration.calibrate_cutoff(held_out, rates[train], LIMIT_PERCENT, sensitivity)
        cleared[test] = cutoff.clears(predicted[test])
        low[test], high[test] = calibration.calibrate_interval(held_out, rates[train]).around(predicted[test])
        median[test] = np.median(rates[train])
    accuracy = evaluate.accuracy(predicted, rates, LIMIT_PERCENT)
    triage = evaluate.triage(cleared, rates, LIMIT_PERCENT)
    return {
        "mae": accuracy.mae,
        "caught_percent": triage.caught.percent,
        "skipped_percent": triage.spared.percent,
        "auc": accuracy.auc,
        "coverage_percent": evaluate.coverage(low, high, rates).percent,
        "median_mae": evaluate.accuracy(median, rates).mae,
        "caught_at_limit_percent": evaluate.triage(
            predicted >= LIMIT_PERCENT, rates, LIMIT_PERCENT
        ).caught.percent,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help=f"a CSV with one plan a row: {TARGET} and numeric features")
    parser.add_argument("--splits", type=int, default=5, help="seeded splits to average over")
    parser.add_argument("--seed", type=int, default=0, help="the first split's seed")
    parser.add_argument("--sensitivity", type=float, default=95.0, help="percent of failures to catch")
    parser.add_argument("--shuffle", action="store_true", help="deal the results out to plans at random")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    features, rates = read_plans(args.file)
    progress = progress_printer()
    splits: list[dict[str, float | None]] = []
    for seed in range(args.seed, args.seed + args.splits):
        progress(len(splits) / args.splits, "nested cross-validation")
        labels = np.random.default_rng([seed, 1]).permutation(rates) if args.shuffle else rates
        splits.append(one_split(features, labels, seed, args.sensitivity))
    figures = {key: [value for split in splits if (value := split[key]) is not None] for key in splits[0]}
    failures = int((rates < LIMIT_PERCENT).sum())
    if args.json:
        means = {key: float(np.mean(values)) if values else None for key, values in figures.items()}
        print(json.dumps({**means, "plans": len(rates), "failures": failures, "splits": splits}))
        return
    print(f"{len(rates)} plans, {failures} failures; mean (lowest to highest) of {args.splits} splits")
    for key, values in figures.items():
        if values:
            print(f"{key:24} {np.mean(values):6.2f}  ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
