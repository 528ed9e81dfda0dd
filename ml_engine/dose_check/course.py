"""A course's delivered dose, from its stored fractions alone. Importing this loads nothing slow.

Each fraction keeps its change in dose at the same sample points, so any fractions can be added up.
"""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ml_engine.dose_check.changes import (
    DEFAULT_LIMITS,
    bases_gy,
    dose_change,
    figures_gy,
    percents_of,
    structure_change,
)
from ml_engine.dose_check.delivered_results import (
    OUTCOMES,
    CourseBasis,
    CourseDose,
    DeliveredCurve,
    DeliveredLimits,
    DoseChange,
    FractionDose,
)
from ml_engine.dose_check.results import signed

CURVE_POINTS = 100
_SLACK = 0.05  # of a beam's MU, within which a beam counts as given, or as not given


def packed(change_gy: np.ndarray) -> tuple[float, str]:
    """The step and the text in which a fraction keeps its samples."""
    step_gy = max(float(abs(change_gy).max()), 1e-6) / 32000
    return step_gy, base64.b64encode(np.rint(change_gy / step_gy).astype("<i2").tobytes()).decode()


@dataclass(frozen=True, eq=False)
class _Entry:
    """What one fraction adds to a course."""

    due: tuple[int, ...]  # the fraction groups of which it was one of the planned fractions
    change_gy: np.ndarray  # at each sample point, against what was due
    # For each structure, what the fraction's whole 3D dose showed beyond what its samples show.
    corrections_gy: Sequence[np.ndarray]
    is_make_up: bool = False


class _Samples:
    """A basis as arrays, with every structure's points in one row."""

    def __init__(self, basis: CourseBasis) -> None:
        self.basis, structures = basis, basis.structures
        self.volumes_cc = [np.array(each.volumes_cc) for each in structures]
        self.starts = np.cumsum([len(each) for each in self.volumes_cc])[:-1]
        self.planned_gy = {
            n: np.concatenate([each.planned_gy[n] for each in structures]) for n in basis.fractions
        }
        self.recalculated_gy = {
            n: np.concatenate([(each.recalculated_gy or each.planned_gy)[n] for each in structures])
            for n in basis.fractions
        }
        self.nothing_gy = np.zeros(sum(map(len, self.volumes_cc)))

    def due_gy(self, groups: Sequence[int]) -> np.ndarray:
        return sum((self.planned_gy[n] * count for n, count in Counter(groups).items()), self.nothing_gy)

    def figures(self, doses_gy: np.ndarray) -> list[np.ndarray]:
        parts = zip(self.basis.structures, np.split(doses_gy, self.starts), self.volumes_cc, strict=True)
        return [figures_gy(each.role == "target", own_gy, volumes_cc) for each, own_gy, volumes_cc in parts]

    def moved(self, groups: Sequence[int], change_gy: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """How far each structure's figures move, and what that is a share of."""
        due_gy, prescription_gy = self.due_gy(groups), sum(self.basis.prescription_gy[n] for n in groups)
        pairs = zip(self.figures(due_gy), self.figures(due_gy + change_gy), strict=True)
        return [(after - before, bases_gy(before, prescription_gy)) for before, after in pairs]

    def entries(self, records: Sequence[FractionDose]) -> list[_Entry]:
        """In time order. A repeat, a fraction beyond the course and the rest of an earlier one were not due."""
        entries, left, owed = [], Counter(self.basis.fractions), dict[int, float]()
        for record in records:
            if record.basis != self.basis.key:
                raise ValueError("the fraction was calculated on another basis")
            change_gy = np.frombuffer(base64.b64decode(record.samples), "<i2") * record.sample_step_gy
            given = {beam: share for beam, share in record.given.items() if share > _SLACK}
            is_make_up = (
                0 < len(given) < len(record.given)
                and all(share <= owed.get(beam, 0) + _SLACK for beam, share in given.items())
                # The same beams missed day after day are one lasting fault, even if they are all that is owed.
                and all(owed.get(beam, 0) <= _SLACK for beam in record.given.keys() - given.keys())
            )
            due = () if record.is_extra or is_make_up else tuple(n for n in record.groups if left[n] > 0)
            left.subtract(due)
            for beam, share in record.given.items():
                owed[beam] = max(owed.get(beam, 0) + bool(due) - share, 0)
            corrections_gy = [
                percents_of(exact) / 100 * base_gy - moved_gy
                for exact, (moved_gy, base_gy) in zip(
                    record.change.structures, self.moved(record.groups, change_gy), strict=True
                )
            ]
            if not record.is_extra and (surplus := set(record.groups) - set(due)):
                doses_gy = self.recalculated_gy if is_make_up else self.planned_gy
                change_gy = change_gy + sum(doses_gy[n] for n in surplus)
                corrections_gy = [0 * each for each in corrections_gy]
            entries.append(_Entry(due, change_gy, corrections_gy, is_make_up))
        return entries

    def change(self, entries: Sequence[_Entry], groups: Sequence[int], limits: DeliveredLimits) -> DoseChange:
        """What these fractions together did, against one fraction of each of ``groups``."""
        change_gy = np.sum([each.change_gy for each in entries], axis=0)
        # Corrections add up as far as the changes do, and vanish where those cancel.
        alike = np.linalg.norm(change_gy) / (sum(np.linalg.norm(each.change_gy) for each in entries) or 1)
        corrections_gy = (
            alike * sum(own) for own in zip(*(each.corrections_gy for each in entries), strict=True)
        )
        parts = zip(self.basis.structures, self.moved(groups, change_gy), corrections_gy, strict=True)
        changes = [
            structure_change(each.name, 100 * (moved_gy + correction_gy) / base_gy)
            for each, (moved_gy, base_gy), correction_gy in parts
        ]
        return dose_change(changes, limits)


def course_dose(
    basis: CourseBasis, records: Sequence[FractionDose], limits: DeliveredLimits = DEFAULT_LIMITS
) -> CourseDose:
    """The course after the last of these fractions, which come in time order."""
    samples = _Samples(basis)
    entries, latest = samples.entries(records), records[-1]
    last, due = entries[-1], [group for entry in entries for group in entry.due]
    whole = list(Counter(basis.fractions).elements())
    fraction = dose_change(latest.change.structures, limits)
    if last.is_make_up:
        fraction = samples.change([_made_up(entries), last], latest.groups, limits)
    remaining = 0 if last.is_make_up else min(basis.fractions[n] - due.count(n) for n in latest.groups)
    course = CourseDose(
        fractions_given=len(due),
        fractions_planned=len(whole),
        fraction=fraction,
        so_far=samples.change(entries, due or latest.groups, limits),
        if_it_stays=samples.change([*entries, *[last] * remaining], whole, limits),
        if_put_right=samples.change(entries, whole, limits),
        is_make_up=last.is_make_up,
        sentence="",
    )
    is_surplus = not (last.due or last.is_make_up)
    return course.model_copy(update={"sentence": _sentence(course, basis, records, is_surplus, remaining)})


def _made_up(entries: Sequence[_Entry]) -> _Entry:
    """The earlier fraction whose shortfall the last one comes nearest to cancelling."""
    *earlier, last = entries
    return min(earlier, key=lambda each: float(np.linalg.norm(each.change_gy + last.change_gy)))


def _sentence(
    course: CourseDose, basis: CourseBasis, records: Sequence[FractionDose], is_surplus: bool, remaining: int
) -> str:
    fraction, so_far, stays = course.fraction, course.so_far, course.if_it_stays
    if course.is_make_up:
        first = "This delivery made up what an earlier fraction lacked. Together, their change in dose is"
    elif is_surplus:
        first = "This delivery was not due, so all of its dose is surplus. Its change against one fraction is"
    else:
        first = "This fraction’s change in dose is"
    words = [f"{first} {OUTCOMES[fraction.level]} ({fraction.words})."]
    if is_surplus and not records[-1].is_extra:
        words = ["This fraction is beyond the planned course, so all of its dose is surplus."]
    words.append(
        f"After {course.fractions_given} of {course.fractions_planned} fractions, the course is "
        f"{OUTCOMES[so_far.level]}: its largest change is {so_far.worst_words}."
    )
    if remaining and fraction.level != "within":
        words.append(
            f"It ends at {signed(stays.worst_percent)} if this stays, and at "
            f"{signed(course.if_put_right.worst_percent)} if it is put right."
        )
    elif remaining:
        words.append(f"It ends at {signed(stays.worst_percent)} if the rest are like this one.")
    if any(record.unassessed for record in records):
        words.append("The logs do not show all of the delivery, and the rest is taken as planned.")
    if basis.in_water:
        words.append("There is no CT, so these figures are for a water cylinder.")
    return " ".join(words)


def curves(basis: CourseBasis, records: Sequence[FractionDose]) -> list[DeliveredCurve]:
    """Each structure's histogram over these fractions, as it was due and as it was delivered."""
    samples = _Samples(basis)
    entries = samples.entries(records)
    due_gy = samples.due_gy([group for entry in entries for group in entry.due])
    given_gy = (due_gy + np.sum([each.change_gy for each in entries], axis=0)).clip(min=0)
    found = []
    parts = (
        basis.structures,
        samples.volumes_cc,
        np.split(due_gy, samples.starts),
        np.split(given_gy, samples.starts),
    )
    for each, volumes_cc, *doses_gy in zip(*parts, strict=True):
        at_gy = np.r_[0, np.linspace(np.min(doses_gy), np.max(doses_gy) + 0.001, CURVE_POINTS)]
        planned, delivered = (
            (100 * (own >= at_gy[:, None]) @ volumes_cc / volumes_cc.sum()).round(2) for own in doses_gy
        )
        found.append(
            DeliveredCurve(
                name=each.name,
                role=each.role,
                dose_gy=tuple(at_gy.round(4).tolist()),
                planned_percent=tuple(planned.tolist()),
                delivered_percent=tuple(delivered.tolist()),
            )
        )
    return found
