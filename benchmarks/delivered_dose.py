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

from ml_engine.delivery.model import NO_JAW_MM, PlanBeam
from ml_engine.dose_check.beam_choice import as_calculated, choose_beams, mlc_of
from ml_engine.dose_check.delivered import LoggedField, fraction_dose, fraction_volume
from ml_engine.dose_check.delivered_results import DoseChange
from ml_engine.dose_check.plan_check import along_whole_ct
from ml_engine.dose_check.prepared import Prepared, prepare
from ml_engine.dose_check.recalculation import Recalculation, dose_of, recalculate, shot_of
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


def as_the_linac_has_it(beam: PlanBeam) -> PlanBeam:
    """Without the X jaws that Pinnacle gives an Agility, so that both whole calculations are of the same head."""
    jaws_mm = beam.delivery.jaws_mm.copy()
    if mlc_of(beam) == "agility":
        jaws_mm[:, :2] = -NO_JAW_MM, NO_JAW_MM
    return replace(as_calculated(beam), delivery=replace(beam.delivery, jaws_mm=jaws_mm))


def apart_gy(course: Recalculation, delivered: Recalculation, change: DoseChange) -> tuple[float, float]:
    """The largest difference from whole calculations' histograms: in a target's figures, and in a near-maximum."""
    structures = {each.name: each for each in course.structures}
    doses = along_whole_ct(course), along_whole_ct(delivered)
    targets_gy, organs_gy = [], []
    for each in change.structures:
        before, after = map(structures[each.name].dvh, doses)
        if each.near_max_percent is None:
            targets_gy.append(before.mean_gy * (1 + (each.mean_percent or 0) / 100) - after.mean_gy)
            targets_gy.append(before.dose_gy(95) * (1 + (each.d95_percent or 0) / 100) - after.dose_gy(95))
        else:
            moved_gy = each.near_max_percent / 100 * course.prescription_gy
            organs_gy.append(before.near_max_gy + moved_gy - after.near_max_gy)
    return max(map(abs, targets_gy)), max(map(abs, organs_gy))


def measure(path: Path) -> Iterator[list[str]]:
    case = load_plan_case(path)
    plan = replace(case.plan, beams=tuple(map(as_the_linac_has_it, case.plan.beams)))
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
        (fractions,), patient = course.fractions.values(), course.patient
        shots = [shot_of(beam, beams, patient.position, fractions) for beam in as_given]
        whole_gy = dose_of(patient, shots, threads=2) * (course.dose.gy > 0)
        summed_gy = fractions * fraction_volume(prepared, plan, logged)[1].gy
        voxel_gy = float(abs(summed_gy - whole_gy)[patient.medium.body & (whole_gy > 0)].max())
        change = record.change
        figures_gy = apart_gy(course, replace(course, dose=Dose(whole_gy, course.grid)), change)
        yield [
            f"{path.stem}: {name}",
            *(
                f"{each or 0:+.2f}"
                for each in (change.mean_percent, change.d95_percent, change.near_max_percent)
            ),
            *(f"{100 * gy / course.prescription_gy:.2f}" for gy in (voxel_gy, *figures_gy)),
            f"{seconds:.2f}",
            f"{len(record.model_dump_json()) / 1000:.1f}",
        ]


def main() -> None:
    heads = ["Case and fault", "Mean", "D95", "Organ", "Any voxel", "Targets", "Organs", "Core-seconds", "kB"]
    print("The changes in %, and then how far they are from whole calculations, in % of the prescription.")
    paths = [each for path in map(Path, sys.argv[1:]) for each in (sorted(path.glob("*.zip")) or [path])]
    print_table([heads, *(row for path in paths for row in measure(path))])


if __name__ == "__main__":
    main()
