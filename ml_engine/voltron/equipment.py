"""The linac and the CT scanner for which a dose is predicted."""

from dataclasses import dataclass

from ml_engine.beams.model import BeamModel
from ml_engine.beams.shipped import shipped_beam
from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration


@dataclass(frozen=True)
class Equipment:
    beams: tuple[BeamModel, ...] = ()  # the linac's own; any other energy takes the shipped beam
    mlc: str = ""
    energy: str = "6X"  # of the fields that state none
    calibration: CtCalibration = DEFAULT_CALIBRATION

    def beam_for(self, energy: str = "") -> BeamModel:
        energy = energy or self.energy
        own = (beam for beam in self.beams if beam.energy == energy and self.mlc in ("", beam.mlc))
        return next(own, None) or shipped_beam(energy, self.mlc)
