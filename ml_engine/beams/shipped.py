"""Generic beams, for a linac whose own beam nobody has fitted yet."""

import math
from functools import cache
from pathlib import Path

from ml_engine.beams.model import BeamModel, Leaves, nominal_mv
from ml_engine.delivery.mlc import MLCS
from ml_engine.errors import InputError

FOLDER = Path(__file__).with_name("generic")
_WITHOUT_MLC = "millennium120"
# The maker whose heads carry each MLC, and typical published values for its leaves at 6 MV. They were not fitted.
_LEAVES = {
    "millennium120": ("varian", Leaves(transmission=0.015, gap_mm=1.4, tongue_mm=0.35)),
    "millennium80": ("varian", Leaves(transmission=0.015, gap_mm=1.4, tongue_mm=0.35)),
    "hd120": ("varian", Leaves(transmission=0.012, gap_mm=0.8, tongue_mm=0.35)),
    "halcyon": ("varian", Leaves(transmission=0.005, gap_mm=0.2, tongue_mm=0.25)),
    "agility": ("elekta", Leaves(transmission=0.005, gap_mm=0.2, tongue_mm=0.25)),
}
# Harder beams pass more through the leaves and their rounded ends: the share for each 6 MV above 6, and for FFF.
_PER_6_MV, _UNFLATTENED = 0.2, -0.15
_ATTENUATION_POWER = -0.43  # of the nominal energy, between the generic 6 and 18 MV beams
_ONLY_ENERGY = {"halcyon": "6FFF"}


@cache
def _generic() -> dict[tuple[str, str], BeamModel]:
    """By maker and energy, from folders named like "varian-6x"."""
    beams = [(folder.name.partition("-")[0], BeamModel.load(folder)) for folder in sorted(FOLDER.iterdir())]
    return {(maker, beam.energy): beam for maker, beam in beams}


def shipped_beams() -> list[BeamModel]:
    """Every generic beam, on each MLC that it serves."""
    return [
        shipped_beam(energy, mlc)
        for mlc, (maker, _) in _LEAVES.items()
        for its_maker, energy in _generic()
        if its_maker == maker and _ONLY_ENERGY.get(mlc, energy) == energy
    ]


@cache
def shipped_beam(energy: str, mlc: str) -> BeamModel:
    """The generic beam of an energy and MLC. A beam without an MLC gives "". If none exists, raises InputError."""
    nominal_mv(energy)
    mlc = mlc or _WITHOUT_MLC
    beam = _generic().get((_maker(mlc), energy))
    if not beam or _ONLY_ENERGY.get(mlc, energy) != energy:
        raise InputError(f"there is no generic {energy} beam for the {MLCS[mlc].label}; fit one to its scans")
    return _on(beam, energy, mlc)


def nearest_beam(energy: str, mlc: str) -> BeamModel:
    """Where a fit starts: the generic beam most like this one, with its spectrum scaled to the energy."""
    mlc = mlc or _WITHOUT_MLC
    maker, megavolts = _maker(mlc), nominal_mv(energy)

    def distance(key: tuple[str, str]) -> tuple[bool, float, bool]:
        filtered_otherwise = key[1].endswith("FFF") != energy.endswith("FFF")
        return filtered_otherwise, abs(math.log(nominal_mv(key[1]) / megavolts)), key[0] != maker

    beam = _generic()[min(_generic(), key=distance)]
    attenuation = (
        beam.spectrum.attenuation_per_mm * (megavolts / nominal_mv(beam.energy)) ** _ATTENUATION_POWER
    )
    spectrum = beam.spectrum.model_copy(update={"attenuation_per_mm": attenuation})
    return _on(beam.model_copy(update={"spectrum": spectrum, "wedges": ()}), energy, mlc)


def has_leaves(mlc: str) -> bool:
    """Whether generic beams exist for this MLC."""
    return mlc in _LEAVES


def _maker(mlc: str) -> str:
    if mlc == "mridian":
        raise InputError("the MRIdian's magnetic field is not modelled")
    if mlc not in _LEAVES:
        raise InputError("the MLC is of no known model, so there is no beam model for it")
    return _LEAVES[mlc][0]


def _on(beam: BeamModel, energy: str, mlc: str) -> BeamModel:
    maker, leaves = _LEAVES[mlc]
    harder = 1 + _PER_6_MV * (min(nominal_mv(energy), 12) / 6 - 1) + _UNFLATTENED * energy.endswith("FFF")
    name = f"Generic {maker.title()} {energy}, {MLCS[mlc].label}"
    beam = beam.model_copy(update={"name": name, "energy": energy, "mlc": mlc, "leaves": leaves})
    return beam.with_leaves(
        transmission=round(leaves.transmission * harder, 4), gap_mm=round(leaves.gap_mm * harder, 2)
    )
