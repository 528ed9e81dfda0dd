"""The dose that one fraction's logs say was delivered.

Dose is linear in fluence, so only the difference from the plan is calculated, and added to the planned dose.
Most of the beam model's own error cancels in it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ml_engine.delivery.model import PlanBeam, RTPlan
from ml_engine.dose_check.changes import (
    DEFAULT_LIMITS,
    bases_gy,
    dose_change,
    effect_of,
    structure_change,
)
from ml_engine.dose_check.course import packed
from ml_engine.dose_check.delivered_results import DeliveredLimits, FieldDose, FractionDose, StructureChange
from ml_engine.dose_check.logged import BeamDifference, LoggedField, difference, groups_of
from ml_engine.dose_check.prepared import Prepared
from ml_engine.dose_check.recalculation import beams_in_group, dose_of, shot_of
from ml_engine.dose_check.structures import Lattice, box_of, mean_of
from ml_engine.errors import InputError
from ml_engine.patient.dose import Dose

__all__ = ["LoggedField", "fraction_dose", "fraction_volume"]

MAX_FIELDS_ALONE = 20  # each costs a calculation, and room in the record
# Shares of the prescription. A change as large as the first at the edge of the planned dose goes on outside it,
# and one as large as the second anywhere may be another plan's beam.
_AT_EDGE, _GROSS = 0.02, 0.3


@dataclass(frozen=True, eq=False)
class _Beam:
    """One beam of one fraction group."""

    planned: PlanBeam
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
        self.beams: list[_Beam] = []
        self.is_whole = not extra  # whether every beam that was due has a log
        as_planned = []
        for group in self.groups:
            for beam in beams_in_group(plan, group):
                own = [each for each in by_group[group] if each.beam == beam.number]
                self.is_whole &= bool(own)
                if own or not (extra or beam.number in unlogged):
                    logs, position = [each.field for each in own], prepared.patient.position
                    found = difference(
                        beam,
                        logs,
                        prepared.beams,
                        position,
                        is_due=not extra,
                        began_unlogged=beam.number in unlogged,
                    )
                    self.beams.append(_Beam(beam, own, found))
                elif not extra:
                    as_planned.append(str(beam.number))
        if len(as_planned) == 1:
            self.unassessed.append(f"Beam {as_planned[0]} has no log, and is taken as planned.")
        elif as_planned:
            self.unassessed.append(f"Beams {', '.join(as_planned)} have no log, and are taken as planned.")

    def change_gy(self, beams: Sequence[_Beam], *, everywhere: bool = False) -> np.ndarray:
        """What these beams' delivery changed, on the medium's grid. A small change is only where the plan's dose is."""
        shots, patient = [shot for each in beams for shot in each.difference.shots], self.prepared.patient
        if everywhere:
            return dose_of(patient, shots, threads=1)
        box, change_gy = self.prepared.notable, np.zeros(self.grid.shape, np.float32)
        change_gy[box] = dose_of(patient, shots, box, threads=1)
        shares = change_gy[box] * patient.medium.body[box] / self.prescription_gy
        at_edge = max(shares.take([0, -1], axis).max() for axis in range(3))
        if any(each.fields for each in beams) and (at_edge > _AT_EDGE or shares.max() > _GROSS):
            return self.change_gy(beams, everywhere=True)
        return change_gy

    def logged_gy(self, targets: Sequence[Lattice]) -> float:
        """The mean dose that the logged beams would give the targets, as planned."""
        prepared = self.prepared
        if self.is_whole:
            return sum(prepared.target_gy[group] for group in self.groups)
        shots = [
            shot_of(each.planned, prepared.beams, prepared.patient.position)
            for each in self.beams
            if each.fields
        ]
        box = box_of(targets, self.grid)
        return mean_of(targets, dose_of(prepared.patient, shots, box, threads=1), self.grid.crop(box))

    @cached_property
    def _planned_gy(self) -> list[np.ndarray]:
        return [each.figures_gy(self.reference_gy, self.grid) for each in self.prepared.structures]

    def changes(self, change_gy: np.ndarray) -> list[StructureChange]:
        dose_gy, found = self.reference_gy + change_gy, []
        for each, planned_gy in zip(self.prepared.structures, self._planned_gy, strict=True):
            moved_gy = each.figures_gy(dose_gy, self.grid) - planned_gy
            found.append(
                structure_change(each.name, 100 * moved_gy / bases_gy(planned_gy, self.prescription_gy))
            )
        return found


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

    ``prepared.plan`` will do for the plan.
    A beam of their fraction group without a field was missed, unless it is among the ``unlogged``.
    One of those whose first field resumes it began as planned.
    ``extra`` says that nothing was due, so that all which they gave is surplus.
    """
    fraction = _Fraction(prepared, plan, fields, unlogged, extra)
    grid, structures = fraction.grid, prepared.structures
    targets = [each.lattice for each in structures if each.is_target]
    # Missed beams come last, so that the fields with findings are the first to get their own figures.
    alone = sorted((each for each in fraction.beams if each.is_alone), key=lambda each: not each.fields)
    alone = alone[:MAX_FIELDS_ALONE]
    rest = [each for each in fraction.beams if each not in alone]
    together = [each for each in rest if each.fields], [each for each in rest if not each.fields]
    total_gy, effects, logged_change_gy = np.zeros(grid.shape, np.float32), {}, 0.0
    for beams in filter(None, (*together, *([each] for each in alone))):
        change_gy = fraction.change_gy(beams)
        total_gy += change_gy
        if beams[0] in alone:
            effects[beams[0]] = effect_of(fraction.changes(change_gy), limits)
        if beams[0].fields:
            logged_change_gy += mean_of(targets, change_gy, grid)

    step_gy, samples = packed(
        np.concatenate([each.lattice.values(total_gy, grid)[each.picks] for each in structures])
    )
    differences = [each.difference for each in fraction.beams]
    unassessed = [*fraction.unassessed, *(words for each in differences for words in each.unassessed)]
    return FractionDose(
        basis=prepared.basis.key,
        groups=fraction.groups,
        is_extra=extra,
        change=dose_change(fraction.changes(total_gy), limits),
        logged_gy=0.0 if extra else fraction.logged_gy(targets),
        logged_change_gy=logged_change_gy,
        given={each.planned.number: round(each.difference.given, 4) for each in fraction.beams},
        fields=tuple(
            FieldDose(key=key, beam=each.planned.number, effect=effects.get(each))
            for each in fraction.beams
            for key in [one.key for one in each.fields] or [""]
        ),
        sample_step_gy=step_gy,
        samples=samples,
        unassessed=tuple(dict.fromkeys(unassessed)),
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
    total_gy = (fraction.reference_gy + change_gy).clip(min=0)
    return Dose(change_gy, fraction.grid), Dose(total_gy, fraction.grid)
