"""A signed beam for the demo clinic, without the wait for a fit."""

import numpy as np

from apps.accounts.models import User
from apps.beams.cards import Origin, bundle_for
from apps.machines.models import Machine
from apps.machines.selectors import today
from apps.registry import services as registry
from apps.registry.kinds import kind_of
from apps.registry.models import ModelVersion
from apps.registry.selectors import evidence_of
from ml_engine.beams.shipped import shipped_beam
from ml_engine.commissioning.curves import curves_of
from ml_engine.commissioning.results import Validation
from ml_engine.commissioning.validation import compare_curves
from ml_engine.simulation.beam_scans import tank_scans

NOTE = (
    "This is a shipped beam, which was not fitted again. Its scans are simulated: its own dose, with noise."
)


def commission(machine: Machine, user: User, energy: str = "6X") -> ModelVersion:
    """Sign the linac's generic beam as its own, so that it verifies the demo's plans."""
    beam = shipped_beam(energy, machine.mlc).model_copy(update={"name": f"{machine} {energy}"})
    scans = tank_scans(beam, (40, 70, 100), np.random.default_rng(machine.pk))
    curves = curves_of({"simulated": scans}, energy, beam.mlc).used
    agreements, overlays = zip(*compare_curves(beam, curves, {(70, 70)}), strict=True)
    origin = Origin(machine.pk, today(), notes=(NOTE,))
    version = registry.register(
        bundle_for(beam, Validation(agreements), overlays, origin, simulated=True), user
    )
    scope = kind_of(version).suggested_scope()
    registry.commission(user, version, scope, "It agrees with the scans.", seen=evidence_of(version))
    return version
