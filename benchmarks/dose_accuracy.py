"""Predicted against planned doses, for every plan in a folder of case archives.

python -m benchmarks.dose_accuracy FOLDER [--model DIR] [--prescription-only] [--json]
"""

import json
from argparse import ArgumentParser
from dataclasses import asdict, replace
from pathlib import Path

from ml_engine.bundles import Bundle
from ml_engine.voltron.evaluate import Score, mean_score, score_parts
from ml_engine.voltron.goals import default_goals
from ml_engine.voltron.model import SHIPPED_FOLDER, DoseModel
from ml_engine.voltron.train import archive_examples


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path, default=SHIPPED_FOLDER)
    parser.add_argument("--prescription-only", action="store_true", help="use the default goals")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    model = DoseModel.from_bundle(Bundle.load(args.model))
    rows: dict[str, dict[str, Score]] = {}
    for example in archive_examples(args.folder):
        if example.patient in model.card.data.get("trained_on", ()):
            parser.error(f"the model was trained on {example.patient}")
        case, plan = example.load()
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
