"""The dose that one fraction's logs say was delivered.

Dose is linear in fluence, so only the difference from the plan is calculated, and added to the planned dose.
Most of the beam model's own error cancels in it.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ml_engine.delivery.model import RTPlan
from ml_engine.dose_check.changes import (
    DEFAULT_LIMITS,
    bases_gy,
    dose_change,
    effect_of,
    figures_gy,
    structure_change,
)
from ml_engine.dose_check.course import packed
from ml_engine.dose_check.logged import BeamDifference, LoggedField, difference, groups_of
from ml_engine.dose_check.prepared import Prepared
from ml_engine.dose_check.recalculation import beams_in_group, dose_of, shot_of
from ml_engine.dose_check.results import DeliveredLimits, FieldDose, FractionDose, StructureChange
from ml_engine.dose_check.structures import mean_of
from ml_engine.errors import InputError
from ml_engine.patient.dose import Dose

__all__ = ["LoggedField", "fraction_dose", "fraction_volume"]

MAX_FIELDS_ALONE = 20  # each costs a calculation, and room in the record
_GROSS = 0.1  # of the prescription. A rise beyond it may go on outside the planned dose.


@dataclass(frozen=True, eq=False)
class _Beam:
    """One beam of one fraction group."""

    number: int
    group: int
    fields: Sequence[LoggedField]
    difference: BeamDifference

    @property
    def is_alone(self) -> bool:
        return any(each.alone for each in self.fields) or not self.fields


class _Fraction:
    def __init__(
        self,
        prepared: Prepared,
        plan: RTPlan,
        fields: Sequence[LoggedField],
        unlogged: Collection[int],
        extra: bool,
    ) -> None:
        if not fields:
            raise InputError("the fraction has no logged field")
        self.prepared, self.grid = prepared, prepared.patient.medium.grid
        by_group, self.unassessed = groups_of(plan, fields)
        self.groups = tuple(sorted(by_group))
        self.reference_gy = np.add.reduce([prepared.reference_gy[group] for group in self.groups])
        self.prescription_gy = sum(prepared.basis.prescription_gy[group] for group in self.groups)
        self.beams, self.taken_as_planned = [], []
        for group in self.groups:
            for beam in beams_in_group(plan, group):
                own = [each for each in by_group[group] if each.beam == beam.number]
                if own or not (extra or beam.number in unlogged):
                    logs, position = [each.field for each in own], prepared.patient.position
                    found = difference(beam, logs, prepared.beams, position, is_due=not extra)
                    self.beams.append(_Beam(beam.number, group, own, found))
                elif not extra:
                    self.taken_as_planned.append(beam)
                    self.unassessed.append(f"Beam {beam.number} leaves no log.")

    def change_gy(self, beams: Iterable[_Beam], *, everywhere: bool = False) -> np.ndarray:
        """What these beams' delivery changed, on the medium's grid."""
        shots, patient = [shot for each in beams for shot in each.difference.shots], self.prepared.patient
        box = self.prepared.notable
        if not everywhere:
            change_gy = np.zeros(self.grid.shape, np.float32)
            change_gy[box] = dose_of(patient, shots, box, threads=1)
            if change_gy[box][patient.medium.body[box]].max() <= _GROSS * self.prescription_gy:
                return change_gy
        return dose_of(patient, shots, threads=1)


def fraction_dose(
    prepared: Prepared,
    plan: RTPlan,
    fields: Sequence[LoggedField],
    *,
    unlogged: Collection[int] = (),
    extra: bool = False,
    limits: DeliveredLimits = DEFAULT_LIMITS,
) -> FractionDose:
    """What these fields did to one fraction's dose.

    A beam of their fraction group without a field was missed, unless it is among the ``unlogged``.
    ``extra`` says that nothing was due, so that all which they gave is surplus.
    """
    fraction = _Fraction(prepared, plan, fields, unlogged, extra)
    grid, structures = fraction.grid, prepared.structures
    targets = [each.lattice for each in structures if each.is_target]
    planned_gy = [each.lattice.values(fraction.reference_gy, grid) for each in structures]
    before_gy = [
        figures_gy(each.is_target, gy, each.lattice.point_cc)
        for each, gy in zip(structures, planned_gy, strict=True)
    ]

    def changes(change_gy: np.ndarray) -> tuple[list[StructureChange], np.ndarray]:
        found, samples_gy = [], []
        for each, own_gy, figures in zip(structures, planned_gy, before_gy, strict=True):
            moved_gy = each.lattice.values(change_gy, grid)
            after_gy = figures_gy(each.is_target, own_gy + moved_gy, each.lattice.point_cc)
            percents = 100 * (after_gy - figures) / bases_gy(figures, fraction.prescription_gy)
            found.append(structure_change(each.name, percents))
            samples_gy.append(moved_gy[each.picks])
        return found, np.concatenate(samples_gy)

    # Missed beams come last, so that the fields with findings are the first to get their own figures.
    alone = sorted((each for each in fraction.beams if each.is_alone), key=lambda each: not each.fields)
    alone = alone[:MAX_FIELDS_ALONE]
    rest = [each for each in fraction.beams if each not in alone]
    total_gy, effects, missed_gy = np.zeros(grid.shape, np.float32), {}, 0.0
    for beams in filter(
        None,
        (
            [each for each in rest if each.fields],
            [each for each in rest if not each.fields],
            *([each] for each in alone),
        ),
    ):
        change_gy = fraction.change_gy(beams)
        total_gy += change_gy
        if beams[0] in alone:
            effects[beams[0]] = effect_of(changes(change_gy)[0], limits)
        if not beams[0].fields:
            missed_gy -= mean_of(targets, change_gy, grid)

    found, samples_gy = changes(total_gy)
    step_gy, samples = packed(samples_gy)
    planned_shots = [
        shot_of(beam, prepared.beams, prepared.patient.position) for beam in fraction.taken_as_planned
    ]
    unlogged_gy = (
        mean_of(targets, dose_of(prepared.patient, planned_shots, threads=1), grid) if planned_shots else 0
    )
    due_gy = sum(prepared.target_gy[group] for group in fraction.groups)
    differences = [each.difference for each in fraction.beams]
    return FractionDose(
        basis=prepared.basis.key,
        groups=fraction.groups,
        is_extra=extra,
        change=dose_change(found, limits),
        logged_gy=0.0 if extra else due_gy - missed_gy - unlogged_gy,
        logged_change_gy=mean_of(targets, total_gy, grid) + missed_gy,
        given={each.number: round(each.difference.given, 4) for each in fraction.beams},
        fields=tuple(
            FieldDose(key=key, beam=each.number, effect=effects.get(each))
            for each in fraction.beams
            for key in [one.key for one in each.fields] or [""]
        ),
        sample_step_gy=step_gy,
        samples=samples,
        unassessed=tuple(
            dict.fromkeys(
                (*fraction.unassessed, *(words for each in differences for words in each.unassessed))
            )
        ),
        notes=tuple(dict.fromkeys(words for each in differences for words in each.notes)),
    )


def fraction_volume(
    prepared: Prepared,
    plan: RTPlan,
    fields: Sequence[LoggedField],
    *,
    unlogged: Collection[int] = (),
    extra: bool = False,
) -> tuple[Dose, Dose]:
    """The fraction's change in dose throughout the patient, and its planned dose with that change."""
    fraction = _Fraction(prepared, plan, fields, unlogged, extra)
    change_gy = fraction.change_gy(fraction.beams, everywhere=True) * prepared.patient.medium.body
    return Dose(change_gy, fraction.grid), Dose(
        (fraction.reference_gy + change_gy).clip(min=0), fraction.grid
    )
