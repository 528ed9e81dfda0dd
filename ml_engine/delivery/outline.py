"""What an RT Plan says of its beams and doses without its leaves. A plan has this before it is optimised."""

from collections.abc import Mapping
from dataclasses import dataclass

from ml_engine.delivery.model import BeamInGroup, PlanHeader

_FASTEST_FLATTENED_MU_PER_MIN = 700


def meant_energy(energy: str, states_fluence_mode: bool, machine_name: str, mu_per_min: float | None) -> str:
    """The energy, with FFF where a plan that states no fluence mode, as Pinnacle's, must mean that.

    A machine named for FFF has flattened beams too, so the name alone is not enough.
    """
    is_fast = (mu_per_min or 0) > _FASTEST_FLATTENED_MU_PER_MIN
    if not states_fluence_mode and energy.endswith("X") and "FFF" in machine_name.upper() and is_fast:
        return energy.removesuffix("X") + "FFF"
    return energy


@dataclass(frozen=True)
class BeamOutline:
    """A beam that is not for set-up or imaging. Its angles are the distinct ones at its control points."""

    number: int
    radiation: str
    energy: str  # as in a Beam
    modifiers: tuple[str, ...]  # likewise
    meant_energy: str  # see ``meant_energy``
    mlc: str  # its key in ``MLCS``, or blank if it has none or one of no standard model
    gantry_deg: tuple[float, ...]
    turn_deg: tuple[
        float, float
    ]  # the furthest that the gantry gets from its first angle: anticlockwise (<= 0), clockwise
    couch_deg: tuple[float, ...]  # about the isocentre
    table_top_deg: tuple[float, ...]  # about the couch's own column
    tilts_deg: tuple[float, ...]  # the couch's pitch and roll, and the gantry's pitch
    source_distance_mm: float | None
    isocentre_mm: tuple[float, ...] | None  # DICOM patient coordinates
    patient_position: str
    groups: tuple[BeamInGroup, ...]  # those that give it MU
    groups_without_mu: tuple[int, ...]  # those that list it and leave its MU open
    has_zero_mu: bool  # every group that lists it states 0 MU


@dataclass(frozen=True)
class PlanOutline(PlanHeader):
    """A plan's header and its beams' outlines."""

    beams: tuple[BeamOutline, ...]
    fractions_by_group: Mapping[int, int | None]  # of every group, whether or not it treats
    patient_positions: frozenset[str]  # of all its set-ups
    has_ion_beams: bool  # which are not among `beams`

    @property
    def fraction_groups(self) -> int:
        """How many groups may add to the dose: all but those with only set-up beams or beams of 0 MU."""
        with_mu = {group.fraction_group for beam in self.beams for group in beam.groups}
        return len(with_mu.union(*(beam.groups_without_mu for beam in self.beams)))
