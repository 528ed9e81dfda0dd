from typing import Any

from apps.beams import services
from apps.beams.evidence import CHANGES_A_BEAM
from apps.beams.selectors import beam_of
from apps.beams.signals import dose_basis_changed
from apps.machines.models import ServiceEvent
from apps.registry.models import ModelStatus, ModelVersion, Task


def announce_beam_in_force(version: ModelVersion, **_: Any) -> None:
    """Tell of every linac that it was ever signed for, since one may just have been left out of its scope."""
    if version.task == Task.BEAM and version.scope:
        machine_ids = sorted({pk for change in version.transitions.all() for pk in change.scope.machines})
        energy = beam_of(version).energy
        dose_basis_changed.send(ModelVersion, machine_ids=machine_ids, energy=energy, scanner=None)


def compare_with_scans(version: ModelVersion, **_: Any) -> None:
    """A new beam, or one that is brought back, has missed some scans."""
    if version.task == Task.BEAM and version.status != ModelStatus.RETIRED:
        services.queue_comparisons()


def follow_the_scans(**_: Any) -> None:
    services.follow_the_evidence()


def follow_the_service(event: ServiceEvent, **_: Any) -> None:
    if event.kind in CHANGES_A_BEAM:
        services.follow_the_evidence()


def follow_the_mlc(changed: list[str], **_: Any) -> None:
    if "mlc" in changed:
        services.follow_the_evidence()
