"""The beams and the CT calibration that a dose is predicted with: the clinic's own, where it has them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from apps.audit.services import digest
from apps.beams.models import BeamState
from apps.beams.selectors import BeamInForce, BeamsInForce, CalibrationInForce, ct_calibration_in_force
from apps.dose.models import Case
from apps.dose.records import BeamUsed, MadeWith
from apps.imaging.selectors import scanner_of
from ml_engine.errors import InputError
from ml_engine.patient.calibration import DEFAULT_CALIBRATION
from ml_engine.planning.fields import Field
from ml_engine.voltron.equipment import Equipment


@dataclass(frozen=True)
class Chosen:
    """What is in force for one geometry."""

    equipment: Equipment
    signed: tuple[BeamInForce, ...]
    calibration: CalibrationInForce
    notes: tuple[str, ...]

    @property
    def key(self) -> str:
        return digest([[beam.key for beam in self.signed], self.calibration.key])

    def record(self, beam_names: Iterable[str], notes: Iterable[str]) -> MadeWith:
        """What a prediction that used these beams was made with."""
        own = {beam.model.name: BeamUsed(beam.name, beam.version.pk) for beam in self.signed if beam.version}
        beams = tuple(own.get(name, BeamUsed(name)) for name in sorted(beam_names))
        return MadeWith(beams, self.calibration.name, self.key, (*self.notes, *notes))


class InForce:
    """The signed beams, and a case's CT calibration, as they are now."""

    def __init__(self, case: Case) -> None:
        self._structure_set = case.structure_set

    @cached_property
    def _beams(self) -> BeamsInForce:
        return BeamsInForce()

    @cached_property
    def _calibration(self) -> CalibrationInForce:
        if not self._structure_set.file_id:  # an archive's CT is from no scanner of this clinic
            return CalibrationInForce(DEFAULT_CALIBRATION)
        scanner = scanner_of(self._structure_set)
        return ct_calibration_in_force(scanner.name, scanner.kvp)

    def choose(self, fields: Iterable[Field], machine_id: int | None, mlc: str, energy: str) -> Chosen:
        """``energy`` is that of the fields that state none."""
        energy = energy or Equipment.energy
        found = []
        for each in sorted({field.energy or energy for field in fields}):
            with suppress(
                InputError
            ):  # not even a generic beam: the prediction takes the nearest, and says so
                found.append(self._beams.of(machine_id, each, mlc))
        signed = tuple(beam for beam in found if beam.verifies)
        notes = tuple(
            f"The linac's beam {beam.name} is suspended, so it was not used."
            for beam in found
            if beam.state == BeamState.SUSPENDED
        )
        equipment = Equipment(tuple(beam.model for beam in signed), mlc, energy, self._calibration.curve)
        return Chosen(equipment, signed, self._calibration, notes)
