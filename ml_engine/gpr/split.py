"""Which results train a model and which test it. Light enough for the web process to import."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ml_engine.errors import InputError
from ml_engine.gpr.examples import Example

MIN_PATIENTS = 30
TEST_SHARE = 1 / 6


@dataclass(frozen=True)
class Split:
    training: list[Example]  # for the folds: fitting, choosing and calibrating
    test: list[Example]  # read once, when all of that is settled
    left_out: int  # earlier patients' results from the test period


def require_enough(patients: int) -> None:
    if patients < MIN_PATIENTS:
        raise InputError(
            f"Too few results: training needs {MIN_PATIENTS} patients measured at these criteria on this "
            f"device, and there {'is' if patients == 1 else 'are'} {patients}. "
            f"Add the results of {MIN_PATIENTS - patients} more."
        )


def split(examples: Sequence[Example]) -> Split:
    """Split the examples by patient and time, keeping the latest patients for the test.

    A patient's fields resemble each other, and a machine resembles itself from one week to the next, so a
    random split would test the model on what it has as good as seen.
    """
    first_seen: dict[str, datetime] = {}
    for example in sorted(examples, key=lambda example: example.measured_at):
        first_seen.setdefault(example.patient, example.measured_at)
    require_enough(len(first_seen))
    latest = list(first_seen)[-round(len(first_seen) * TEST_SHARE) :]
    begins, tested = first_seen[latest[0]], set(latest)
    training = [one for one in examples if one.patient not in tested and one.measured_at <= begins]
    test = [one for one in examples if one.patient in tested]
    return Split(training, test, len(examples) - len(training) - len(test))
