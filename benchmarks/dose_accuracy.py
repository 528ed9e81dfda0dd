"""Predicted against planned doses, for every plan in a folder of case archives.

python -m benchmarks.dose_accuracy FOLDER [--model DIR] [--prescription-only] [--misalign] [--json]
"""

import json
from argparse import ArgumentParser
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ml_engine.bundles import Bundle
from ml_engine.patient.grid import bounding_box, vector
from ml_engine.planning.case import PlanningCase, ReferencePlan
from ml_engine.planning.goals import default_goals
from ml_engine.voltron.evaluate import DoseScore, mean_score, score_parts
from ml_engine.voltron.model import SHIPPED_FOLDER, DoseModel
from ml_engine.voltron.predict import predict
from ml_engine.voltron.train import DoseExample, archive_examples


def misaligned(case: PlanningCase, plan: ReferencePlan) -> tuple[PlanningCase, ReferencePlan]:
    """The same plan, but with our dose voxels and beamlets no longer where the planner had its own.

    Dropping the first slice, row and column moves the dose lattice by half a CT voxel, and the isocentre
    moves by half a beamlet along z and x.
    """
    rest = (slice(1, None),) * 3
    moved = replace(
        case,
        hu=case.hu[rest],
        origin_mm=vector(np.add(case.origin_mm, case.spacing_mm)),
        isocentre_mm=vector(np.add(case.isocentre_mm, (2.5, 0, 2.5))),
        structures=tuple(replace(each, mask=each.mask[rest]) for each in case.structures),
    )
    return moved, replace(plan, dose_gy=plan.dose_gy[rest])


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
            for dose_gy in (plan.dose_gy, predict(case, plan.gantry_deg, model).dose_gy)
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
    parser.add_argument("--model", type=Path, default=SHIPPED_FOLDER)
    parser.add_argument("--prescription-only", action="store_true", help="use the default goals")
    parser.add_argument("--misalign", action="store_true", help="shift our lattices off the planner's")
    parser.add_argument("--figure", type=Path, metavar="PNG", help="draw the first six plans instead")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    model = DoseModel.from_bundle(Bundle.load(args.model))
    if args.figure:
        draw(model, archive_examples(args.folder)[:6], args.figure)
        return
    rows: dict[str, dict[str, DoseScore]] = {}
    for example in archive_examples(args.folder):
        if example.patient in model.card.data.get("trained_on", ()):
            parser.error(f"the model was trained on {example.patient}")
        case, plan = misaligned(*example.load()) if args.misalign else example.load()
        if args.prescription_only:
            case = replace(case, goals=default_goals(case.structures))
        rows[example.key.split()[0]] = score_parts(model, case, plan)
    plans = list(rows.values())
    rows["mean"] = {part: mean_score(row[part] for row in plans) for part in plans[0]}

    if args.json:
        print(json.dumps({name: {part: asdict(x) for part, x in row.items()} for name, row in rows.items()}))
        return
    print("3%/3 mm passing % / the same on voxel centres / MAE in Gy above 10% / MAE in Gy in the patient")
    print(f"{'':18}", *(f"{part:>27}" for part in plans[0]))
    for name, row in rows.items():
        cells = ("{:9.1f} {:5.1f} {:5.2f} {:5.2f}".format(*asdict(x).values()) for x in row.values())
        print(f"{name:18}", *cells)


if __name__ == "__main__":
    main()
