"""Predicted against planned dose, for one real plan's own fields.

python -m benchmarks.dose_real_plans CASE --target NAME [--target NAME ...] [--ignore NAME ...]

It predicts twice through the command. First each target has only a prescription, which is its planned D95% to
the nearest Gy. Then the planned D95% and D2% of each target, and the mean and D2% of each organ, are goals too.
"""

from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.dose_search import predicted
from ml_engine.formats.case_sources import load_case
from ml_engine.patient.dose import Dose
from ml_engine.patient.dvh import Dvh
from ml_engine.patient.grid import Grid, vector
from ml_engine.patient.positions import turned
from ml_engine.patient.roles import RoiRole, with_body
from ml_engine.planning.choices import build_case, suggest
from ml_engine.planning.dvh_goals import parse_goal
from ml_engine.voltron.evaluate import score
from qaplatform.console import print_table
from qaplatform.role_options import chosen

METRICS = {RoiRole.TARGET: ("D95% >=", "D2% <="), RoiRole.OAR: ("Dmean <=", "D2% <=")}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--target", action="append", required=True, help="a target that the plan treats")
    parser.add_argument("--ignore", action="append", default=[], help="a structure to leave out")
    args = parser.parse_args()

    imported = load_case(args.case)
    anatomy, planned = with_body(imported.anatomy), imported.planned_dose()
    dvhs = {each.name: Dvh.of_contours(each.contours, planned) for each in anatomy.regions if each.contours}
    prescriptions = [(name, round(dvhs[name].dose_gy(95)), None) for name in args.target]
    suggested = suggest(anatomy)
    targets = [each.name for each in suggested if each.role == RoiRole.TARGET]
    ignored = args.ignore + [name for name in targets if name not in args.target]
    case = build_case(anatomy, chosen(suggested, ignored, [], prescriptions))
    options = [f"--prescription={name}={gy}" for name, gy, _ in prescriptions]
    options += [f"--ignore={name}" for name in ignored]

    goals = []
    for each in case.structures:
        for metric in METRICS.get(each.role, ()) if dvhs[each.name].is_known else ():
            goal = parse_goal(f"{each.name}: {metric} 1 Gy")
            limit_gy = round(goal.value(dvhs[each.name], case.prescription_gy), 2)
            goals.append((each, goal.model_copy(update={"limit": limit_gy})))

    rows = [
        ["Given", "3%/3 mm", "MAE, Gy", "Targets' DVH error, Gy", "Organs' DVH error, Gy", "Goals missed"]
    ]
    for label, more in {"Prescription": [], "DVH goals": [f"--goal={goal}" for _, goal in goals]}.items():
        with TemporaryDirectory() as folder:
            report = predicted(args.case, *options, *more, out=(out := Path(folder, "dose.npz")))
            stored = np.load(out)
            dose_gy = stored["dose_gy"]
            grid = Grid(dose_gy.shape, vector(stored["spacing_mm"]), vector(stored["origin_mm"]))
        dose = Dose(*turned(dose_gy, grid, anatomy.position))
        planned_gy = planned.on(case.grid)
        compared = case.patient_mask & ~np.isnan(planned_gy)
        got = score(case, *(np.where(compared, gy, 0) for gy in (planned_gy, dose.on(case.grid))))
        errors_gy: dict[RoiRole, list[float]] = {role: [] for role in METRICS}
        for each, goal in goals:
            value_gy = goal.value(each.dvh(dose, case.grid), case.prescription_gy)
            errors_gy[each.role].append(abs(value_gy - goal.limit))
        cells = [f"{np.mean(own):.2f} (at most {max(own):.2f})" for own in errors_gy.values()]
        missed = f"{report['goals_missed']} of {len(report['goals'])}"
        rows.append([label, f"{got.gamma_percent:.1f}", f"{got.mae_gy:.2f}", *cells, missed])
    print(*options)
    print_table(rows)


if __name__ == "__main__":
    main()
