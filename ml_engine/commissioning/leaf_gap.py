"""Tuning a beam's leaf gap until its calculation of modulated plans meets doses that are known."""

from collections.abc import Callable, Sequence

import numpy as np

from ml_engine.beams.model import BeamModel
from ml_engine.commissioning.results import GapTuning, TunedDose
from ml_engine.errors import InputError
from ml_engine.progress import Progress, silent

MAX_CHANGE_MM = 2.0
GAP_RANGE_MM = (-2.0, 4.0)
# Under this, the uncertainty of a measured dose would move the gap by a millimetre or more.
MIN_PERCENT_PER_MM = 0.7
_PROBE_MM = 0.5

Ratio = Callable[[BeamModel], float]  # a dose as a beam calculates it, over the known dose


def tune_gap(
    beam: BeamModel, doses: Sequence[Ratio], progress: Progress = silent
) -> tuple[BeamModel, GapTuning]:
    """The beam with the gap that best meets these doses, by least squares on their relative differences.

    Dose is all but linear in the gap, so two calculations of each find it, and a third shows the result.
    """

    def differences_percent(gap_mm: float, stage: int) -> np.ndarray:
        found = []
        for number, ratio in enumerate(doses):
            progress((stage + number / len(doses)) / 3, f"Calculating with a leaf gap of {gap_mm:.2f} mm")
            found.append(100 * (ratio(beam.with_leaves(gap_mm=gap_mm)) - 1))
        return np.array(found)

    start_mm = beam.leaves.gap_mm
    before = differences_percent(start_mm, 0)
    slopes = (differences_percent(start_mm + _PROBE_MM, 1) - before) / _PROBE_MM
    if (steepest := np.abs(slopes).max(initial=0)) < MIN_PERCENT_PER_MM:
        raise InputError(
            f"These doses change by at most {steepest:.1f}% for a millimetre of leaf gap, which is too little "
            "to tune it on. Choose sliding-window or VMAT plans."
        )
    gap_mm = round(start_mm - float(slopes @ before / (slopes @ slopes)), 2)
    if abs(gap_mm - start_mm) > MAX_CHANGE_MM or not GAP_RANGE_MM[0] <= gap_mm <= GAP_RANGE_MM[1]:
        raise InputError(
            f"The calculation is {before.mean():+.1f}% from these doses on average. It would take a leaf gap of "
            f"{gap_mm:.1f} mm to close that, so the cause lies elsewhere: check the doses and the calibration."
        )
    after = differences_percent(gap_mm, 2)

    def left_out_percent(index: int) -> float | None:
        others = np.delete(slopes, index)
        if np.abs(others).max(initial=0) < MIN_PERCENT_PER_MM:
            return None
        return float(before[index] - slopes[index] * (others @ np.delete(before, index)) / (others @ others))

    tuned = tuple(
        TunedDose(float(before[index]), float(after[index]), float(slopes[index]), left_out_percent(index))
        for index in range(len(doses))
    )
    return beam.with_leaves(gap_mm=gap_mm), GapTuning(start_mm, gap_mm, tuned)
