"""Each linac's energies, with the beam that is in force for each and any that waits for a signature."""

from dataclasses import dataclass

from apps.beams.selectors import BeamInForce, BeamsInForce, beam_versions
from apps.machines.models import Machine
from apps.plans.models import Beam, Plan
from apps.registry.models import ModelStatus, ModelVersion
from apps.registry.selectors import why_doubted
from ml_engine.beams.model import nominal_mv
from ml_engine.errors import InputError

RECENT_PLANS = 500  # that say which energies are in use


@dataclass(frozen=True)
class LinacBeam:
    machine: Machine
    energy: str  # "" if no energy of this linac is known yet
    in_force: BeamInForce | None = None  # None if there is not even a generic one
    unsigned: ModelVersion | None = None  # fitted since the one in force was

    @property
    def why_suspended(self) -> str:
        version = self.in_force and self.in_force.version
        return why_doubted(version) if version and version.doubt_id else ""


def _megavolts(energy: str) -> int:
    try:
        return nominal_mv(energy)
    except InputError:
        return 0


def linac_beams() -> list[LinacBeam]:
    """The energies that recent plans use, and those that a beam was fitted or signed for."""
    beams = BeamsInForce()
    fitted = beam_versions().filter(status=ModelStatus.TRAINED).order_by("pk")
    unsigned = {
        (machine_id, energy): pk
        for pk, machine_id, energy in fitted.values_list("pk", "card__data__machine", "card__config__energy")
    }
    versions = ModelVersion.objects.defer("card").in_bulk(unsigned.values())
    recent = list(Plan.objects.values_list("pk", flat=True)[:RECENT_PLANS])
    planned = (
        Beam.objects.filter(plan__in=recent).order_by().values_list("plan__machine", "energy").distinct()
    )
    known = {*planned, *unsigned, *((use.machine, use.energy or "") for use in beams.uses())}
    rows = []
    for machine in Machine.objects.filter(in_service=True):
        energies = [energy for pk, energy in known if pk == machine.pk and _megavolts(energy)]
        for energy in sorted(energies, key=lambda energy: (_megavolts(energy), len(energy))):
            try:
                in_force = beams.of(machine.pk, energy, machine.mlc)
            except InputError:
                in_force = None
            newest = unsigned.get((machine.pk, energy), 0)
            is_newer = newest > (in_force.version.pk if in_force and in_force.version else 0)
            rows.append(LinacBeam(machine, energy, in_force, versions[newest] if is_newer else None))
        rows += [] if energies else [LinacBeam(machine, "")]
    return rows
