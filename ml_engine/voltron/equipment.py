"""The linac and the CT scanner for which a dose is predicted."""

from dataclasses import dataclass
from functools import cache

from ml_engine.beams.model import BeamModel
from ml_engine.beams.shipped import has_leaves, nearest_beam, shipped_beam
from ml_engine.errors import InputError
from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration


@dataclass(frozen=True)
class Equipment:
    beams: tuple[BeamModel, ...] = ()  # the linac's own; any other energy takes the shipped beam
    mlc: str = ""
    energy: str = "6X"  # of the fields that state none
    calibration: CtCalibration = DEFAULT_CALIBRATION

    def beam_for(self, energy: str = "") -> BeamModel:
        return self._choice(energy or self.energy)[0]

    def note_on(self, energy: str = "") -> str:
        """What the user must know if no beam of this energy and MLC exists, so that another stands in."""
        return self._choice(energy or self.energy)[1]

    def _choice(self, energy: str) -> tuple[BeamModel, str]:
        own = (beam for beam in self.beams if beam.energy == energy and self.mlc in ("", beam.mlc))
        return (beam, "") if (beam := next(own, None)) else _generic(energy, self.mlc)


GENERIC = Equipment()


@cache
def _generic(energy: str, mlc: str) -> tuple[BeamModel, str]:
    if mlc and not has_leaves(mlc):
        beam, note = _generic(energy, "")
        return beam, f"The linac's MLC has no beam model, so {beam.name} stands in. {note}".strip()
    try:
        return shipped_beam(energy, mlc), ""
    except InputError:
        return nearest_beam(
            energy, mlc
        ), f"No {energy} beam is fitted or shipped, so the nearest was scaled to it."
