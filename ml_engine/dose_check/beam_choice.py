"""Which beam model calculates each of a plan's beams."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ml_engine.beams.model import BeamModel
from ml_engine.beams.shipped import shipped_beam
from ml_engine.delivery.mlc import identify_mlc
from ml_engine.delivery.model import PlanBeam, RTPlan
from ml_engine.delivery.outline import meant_energy
from ml_engine.dose.irradiation import refusal
from ml_engine.errors import InputError


@dataclass(frozen=True, eq=False)
class BeamChoice:
    models: Mapping[int, BeamModel]  # by the plan's beam number
    is_commissioned: bool  # every one of them
    notes: tuple[str, ...] = ()
    has_generic: bool = False  # one of them is shipped. A suspended model is neither that nor commissioned.


def energy_of(beam: PlanBeam) -> str:
    return meant_energy(beam.energy, beam.states_fluence_mode, beam.machine_name, beam.dose_rate_mu_per_min)


def mlc_of(beam: PlanBeam) -> str:
    """The key of the beam's MLC: "" if it has none, and "unknown" if it is of no standard model."""
    layers = beam.delivery.layers
    return (identify_mlc([layer.boundaries_mm for layer in layers]) or "unknown") if layers else ""


def as_calculated(beam: PlanBeam) -> PlanBeam:
    return replace(beam, energy=energy_of(beam))


def choose_beams(plan: RTPlan, commissioned: Iterable[BeamModel] = ()) -> BeamChoice:
    """The first commissioned model of each beam's energy and MLC, or else the shipped one.

    A plan that cannot be calculated whole raises InputError.
    """
    if plan.unread_beams:
        raise InputError(f"the plan's dose cannot be calculated. {plan.unread_beams[0]}".rstrip("."))
    commissioned = list(commissioned)
    # A beam that leaves out the MLC is still given on the linac that the plan's other beams name.
    plan_mlc = next(filter(None, map(mlc_of, plan.beams)), "")
    models, notes, is_commissioned = {}, [], True
    for stated in plan.beams:
        beam, mlc = as_calculated(stated), mlc_of(stated) or plan_mlc
        if beam.radiation != "PHOTON":
            raise InputError(
                f"beam {beam.number} is of {beam.radiation.lower()}s, and only photons are modelled"
            )
        if not stated.states_fluence_mode and "FFF" in stated.machine_name.upper():
            notes.append(
                "The plan does not say whether its beams are flattened, and its machine's name has FFF in it. "
                f"Going by their dose rate, they were calculated as {beam.energy}."
            )
        model = next(
            (one for one in commissioned if one.energy == beam.energy and mlc in ("", one.mlc)), None
        )
        if not model:
            model, is_commissioned = _shipped(beam, mlc), False
            notes.append(
                f"{beam.energy} was calculated with the shipped beam “{model.name}”, which is not commissioned. "
                "It can show a gross error, but never verifies a plan."
            )
        if reason := refusal(beam, model):
            raise InputError(reason)
        if beam.unmodelled:
            raise InputError(f"beam {beam.number} has {' and '.join(beam.unmodelled)}, which is not modelled")
        models[beam.number] = model
    return BeamChoice(models, is_commissioned, tuple(dict.fromkeys(notes)), has_generic=not is_commissioned)


def _shipped(beam: PlanBeam, mlc: str) -> BeamModel:
    try:
        return shipped_beam(beam.energy, mlc)
    except InputError as error:
        raise InputError(f"beam {beam.number} has no beam model: {error}") from None
