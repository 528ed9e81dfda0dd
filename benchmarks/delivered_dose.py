"""A fraction's delivered dose on real plans: ``python -m benchmarks.delivered_dose FOLDER``.

Each zip's plan is given on the simulated linac with several faults. The figures from the difference in fluence are
held against two whole calculations. The time includes reading the prepared patient and the logs.
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ml_engine.dose_check.beam_choice import as_calculated, choose_beams
from ml_engine.dose_check.delivered import LoggedField, fraction_dose
from ml_engine.dose_check.prepared import Prepared, prepare
from ml_engine.dose_check.recalculation import Recalculation, recalculate
from ml_engine.dose_check.results import DoseChange
from ml_engine.formats import parse_log
from ml_engine.formats.plan_case import load_plan_case
from ml_engine.patient.dose import Dose
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import trajectory_files, trf_files
from qaplatform.console import print_table

AT = datetime(2026, 3, 2, tzinfo=UTC)
MISSED = "Missed beam"


def faults(pairs: int) -> dict[str, Faults]:
    return {
        "None": Faults(),
        "MU +3%": Faults(mu_scale=1.03),
        "Bank 1 mm open": Faults(bank_offset_mm=(0, 1)),
        "One leaf 2 mm": Faults(leaf_offsets_mm={(0, pairs // 2): 2}),
        "Collimator 3°": Faults(collimator_offset_deg=3),
        MISSED: Faults(),
    }


def disagreement_percent(course: Recalculation, delivered: Dose, change: DoseChange) -> float:
    """The largest difference in any figure from that of whole calculations, as a share of the prescription."""
    structures, apart_gy = {each.name: each for each in course.structures}, []
    for each in change.structures:
        before, after = (structures[each.name].dvh(dose) for dose in (course.dose, delivered))
        if each.near_max_percent is None:
            apart_gy.append(before.mean_gy * (1 + (each.mean_percent or 0) / 100) - after.mean_gy)
            apart_gy.append(before.dose_gy(95) * (1 + (each.d95_percent or 0) / 100) - after.dose_gy(95))
        elif before.volumes_cc.size:
            apart_gy.append(
                before.near_max_gy + each.near_max_percent / 100 * course.prescription_gy - after.near_max_gy
            )
    return 100 * float(np.abs(apart_gy).max()) / course.prescription_gy


def measure(path: Path) -> Iterator[list[str]]:
    case = load_plan_case(path)
    plan = replace(case.plan, beams=tuple(map(as_calculated, case.plan.beams)))
    course = recalculate(plan, case.anatomy, beams := choose_beams(plan))
    stored = prepare(course).to_bytes()
    for name, fault in faults(plan.beams[0].delivery.layers[0].x1_mm.shape[1]).items():
        given = plan.beams[name == MISSED :]
        fields = [deliver(beam, np.random.default_rng(0), fault) for beam in given]
        is_elekta = beams.models[given[0].number].mlc == "agility"
        files = [
            trf_files([each], AT) if is_elekta else trajectory_files(plan, [each], AT) for each in fields
        ]

        started_s = time.process_time()
        logged = [
            LoggedField("", beam.number, parse_log(own).fields[0])
            for beam, own in zip(given, files, strict=True)
        ]
        prepared = Prepared.from_bytes(stored)
        record = fraction_dose(prepared, prepared.plan, logged)
        seconds = time.process_time() - started_s

        as_given = tuple(
            replace(b, delivery=each.field.delivered) for b, each in zip(given, logged, strict=True)
        )
        whole = recalculate(replace(plan, beams=as_given), case.anatomy, beams).dose
        change = record.change
        percents = change.mean_percent, change.d95_percent, change.near_max_percent or 0
        figures = disagreement_percent(course, whole, change), seconds, len(record.model_dump_json()) / 1000
        yield [
            f"{path.stem}: {name}",
            *(f"{each:+.2f}" for each in percents),
            *(f"{each:.2f}" for each in figures),
        ]


def main() -> None:
    heads = ["Case and fault", "Mean (%)", "D95 (%)", "Organ (%)", "Against whole (%)", "Core-seconds", "kB"]
    paths = [each for path in map(Path, sys.argv[1:]) for each in (sorted(path.glob("*.zip")) or [path])]
    print_table([heads, *(row for path in paths for row in measure(path))])


if __name__ == "__main__":
    main()
