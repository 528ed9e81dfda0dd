"""Predicted against planned doses, for every plan in a folder of case archives.

python -m benchmarks.dose_accuracy FOLDER [--site SITE | --model DIR] [--prescription-only] [--figure IMAGE]
"""

import math
from argparse import ArgumentParser
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from ml_engine.bundles import Bundle
from ml_engine.patient.grid import bounding_box
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.goals import default_goals
from ml_engine.voltron.evaluate import score
from ml_engine.voltron.model import DoseModel
from ml_engine.voltron.predict import predict
from ml_engine.voltron.shipped import SITES, folder_for
from ml_engine.voltron.train import DoseExample, archive_examples
from qaplatform.console import print_table

HEADS = ["3%/3 mm", "On voxel centres", "MAE, Gy", "Dose score, Gy", "DVH score, Gy"]


def challenge_metrics_gy(case: PlanningCase, dose_gy: np.ndarray) -> np.ndarray:
    """OpenKBP's: D1, D95 and D99 of a target, and the mean and D0.1cc of an organ, with no dose outside the body."""
    dose_gy, metrics_gy = dose_gy * case.body_mask, []
    hottest_voxels = max(1, round(100 / math.prod(case.spacing_mm)))
    for each in case.structures:
        own_gy = dose_gy[each.mask]
        if each.role == RoiRole.TARGET:
            metrics_gy += list(np.percentile(own_gy, (99, 5, 1)))
        elif each.role == RoiRole.OAR and own_gy.size:
            metrics_gy += [
                own_gy.mean(),
                np.percentile(own_gy, 100 * max(1 - hottest_voxels / own_gy.size, 0)),
            ]
    return np.array(metrics_gy)


def print_disagreement(voxels: list[np.ndarray]) -> None:
    """Whether the networks' spread predicts the error. Each plan gives (spread, error, dose) of its voxels."""
    spread_gy, error_gy, dose_gy = np.concatenate(voxels, axis=1)
    fifths = np.array_split(np.argsort(spread_gy), 5)
    rows = [
        [f"{x:.2f}" for x in (spread_gy[at].max(), error_gy[at].mean(), np.percentile(error_gy[at], 95))]
        for at in fifths
    ]
    print_table([["Disagreement up to, Gy", "Mean error, Gy", "95th percentile, Gy"], *rows])
    # Both are small where there is no dose, which alone would correlate them.
    bands = np.array_split(np.argsort(dose_gy), 10)
    for label, value in {
        "voxels": spearmanr(spread_gy, error_gy)[0],
        "voxels of like dose": np.mean([spearmanr(spread_gy[at], error_gy[at])[0] for at in bands]),
        "plans": spearmanr(*np.transpose([each.mean(axis=1)[:2] for each in voxels]))[0],
    }.items():
        print(f"Rank correlation of disagreement and error over {label}: {value:.2f}")


def draw(model: DoseModel, examples: list[DoseExample], path: Path) -> None:
    """The slice through the isocentre of each plan."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.1 * len(examples) + 1, 4.8), layout="constrained")
    axes = figure.subplots(3, len(examples), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, example in zip(axes.T, examples, strict=True):
        case, plan = example.load()
        z = abs(case.grid.axis_mm(0) - case.isocentre_mm[0]).argmin()
        cut = (z, *bounding_box(case.patient_mask[z, None], 2)[1:])
        planned, predicted = (
            100 * dose_gy[cut] / case.prescription_gy
            for dose_gy in (plan.dose_gy, predict(case, plan.fields, model).dose_gy)
        )
        wash = [
            ax.imshow(x, "turbo", vmin=0, vmax=110)
            for ax, x in zip(column, (planned, predicted), strict=False)
        ]
        difference = column[2].imshow(predicted - planned, "RdBu_r", vmin=-10, vmax=10)
        for ax in column:
            ax.contour(case.target_mask[cut], [0.5], colors="black", linewidths=0.6)
        column[0].set_title(example.key.split()[0], fontsize=10)
    for ax, label in zip(axes[:, 0], ("Planned", "Predicted", "Difference"), strict=True):
        ax.set_ylabel(label)
    figure.colorbar(wash[0], ax=axes[:2], label="% of the prescription", pad=0.01)
    figure.colorbar(difference, ax=axes[2], label="%", pad=0.01, aspect=10)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--site", choices=SITES, default="")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--prescription-only", action="store_true", help="use the default goals")
    parser.add_argument("--figure", type=Path, metavar="IMAGE", help="draw the first six plans instead")
    args = parser.parse_args()

    model = DoseModel.from_bundle(Bundle.load(args.model or folder_for(args.site)))
    if args.figure:
        draw(model, archive_examples(args.folder)[:6], args.figure)
        return
    results: dict[str, dict[str, tuple[tuple[float, ...], np.ndarray]]] = {}  # by part, and then by plan
    voxels = []
    for example in archive_examples(args.folder):
        if example.patient in model.card.data.get("trained_on", ()):
            parser.error(f"the model was trained on {example.patient}")
        case, plan = example.load()
        if args.prescription_only:
            case = replace(case, goals=default_goals(case.structures))
        got = predict(case, plan.fields, model, parts=bool(model.networks))
        planned_gy = challenge_metrics_gy(case, plan.dose_gy)
        for part, dose_gy in {**got.parts_gy, "prediction": got.dose_gy}.items():
            scores = astuple(score(case, plan.dose_gy, dose_gy))
            errors_gy = abs(challenge_metrics_gy(case, dose_gy) - planned_gy)
            results.setdefault(part, {})[example.key.split()[0]] = scores, errors_gy
        if got.spread_gy is not None:
            volumes_gy = got.spread_gy, abs(got.dose_gy - plan.dose_gy), got.dose_gy
            voxels.append(np.array([each[case.body_mask] for each in volumes_gy]))

    groups = {name: [own] for name, own in results["prediction"].items()}
    groups |= {f"Mean: {part}": list(plans.values()) for part, plans in results.items()}
    rows = []
    for name, group in groups.items():
        scores, errors_gy = zip(*group, strict=True)
        rows.append(
            [name, *(f"{x:.2f}" for x in (*np.mean(scores, axis=0), np.concatenate(errors_gy).mean()))]
        )
    print_table([["Plan", *HEADS], *rows])
    if voxels:
        print_disagreement(voxels)


if __name__ == "__main__":
    main()
