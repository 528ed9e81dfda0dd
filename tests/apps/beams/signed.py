"""Beam models without the wait for a fit. Their validation is made up."""

from datetime import timedelta

import numpy as np

from apps.beams.cards import Origin, bundle_for
from apps.machines.selectors import today
from apps.registry import services
from apps.registry.scopes import Scope
from apps.registry.selectors import evidence_of
from ml_engine.beams.shipped import shipped_beam
from ml_engine.commissioning.results import CurveAgreement, Overlay, Validation

PROFILE_ERRORS = {
    "in_field_percent": 0.8,
    "penumbra_position_mm": 0.4,
    "penumbra_width_mm": 0.3,
    "tail_percent": 0.9,
}


def curves(sides_mm=(50, 100, 150, 300), held_out_mm=150, **errors):
    for side_mm in sides_mm:
        about = (side_mm, side_mm), "", side_mm == held_out_mm
        yield CurveAgreement(f"{side_mm} mm depth dose", "depth", None, *about, {"depth_dose_percent": 0.6})
        yield CurveAgreement(f"{side_mm} mm profile", "crossline", 100, *about, PROFILE_ERRORS | errors)


def fitted_beam(machine, beam_model=None, validation=None, **origin):
    beam = beam_model or shipped_beam("6X", machine.mlc).model_copy(update={"name": f"{machine} 6X"})
    validation = validation or Validation(tuple(curves()))
    x_mm = np.linspace(0, 300, 20)
    overlays = (Overlay(x_mm, 100 - x_mm / 4, 100 - x_mm / 4.01),) * len(validation.curves)
    origin = {"machine": machine.pk, "measured_on": today() - timedelta(days=30)} | origin
    return services.register(bundle_for(beam, validation, overlays, Origin(**origin)))


def sign(user, version, *machines):
    scope = Scope(machines=[one.pk for one in machines], energies=[version.card.config["energy"]])
    services.commission(user, version, scope, "It agrees with the scans.", seen=evidence_of(version))
    return version


def signed_beam(user, machine, beam_model=None):
    return sign(user, fitted_beam(machine, beam_model), machine)
