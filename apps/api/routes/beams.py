from datetime import date, datetime
from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field

from apps.api.auth import VIEW
from apps.api.schemas import Id, Out, answers, at
from apps.beams import selectors
from apps.beams.evidence import BeamEvidence
from apps.beams.models import BeamState, CtTable
from apps.beams.overview import LinacBeam, linac_beams
from apps.core.access import Request
from apps.registry.models import ModelStatus
from ml_engine.commissioning.results import CurveAgreement, FactorAgreement

router = Router(tags=["Beam models"])


class LinacBeamOut(Out):
    machine_id: int = at("machine.pk")
    energy: str
    state: str | None = at(
        "in_force.state",
        default=None,
        description=f"One of {', '.join(BeamState.values)}; null if not even a generic beam exists.",
    )
    name: str | None = at("in_force.name", default=None)
    model_id: int | None = at("in_force.version.pk", default=None, description="Null for a generic beam.")


class BeamModelOut(Out):
    id: int = at("version.pk")
    sha256: str = at("version.sha256")
    status: str = at("version.status", description=f"One of {', '.join(ModelStatus.values)}.")
    signed_for_machine_ids: list[int] = at("version.scope.machines")
    measured_on: date = at("origin.measured_on")
    notes: list[str] = at("origin.notes", description="What the fit assumed, or took from a shipped beam.")
    beam: dict[str, Any] = at("version.card.config", description="Saved as beam.json, `check_dose` takes it.")
    curves: list[CurveAgreement] = at("validation.curves")
    factors: list[FactorAgreement] = at("validation.factors")


class CtCalibrationOut(Out):
    id: int
    scanner: str = Field(description="Empty for any scanner without a table of its own.")
    kvp: int | None = Field(description="Null for any tube voltage.")
    points: list[tuple[float, float]] = at("curve.points", description="HU, and relative electron density.")
    set_at: datetime


@router.get("/beam-models", auth=VIEW, response=answers(list[LinacBeamOut]))
def list_beams_in_force(request: Request) -> list[LinacBeam]:
    """Each linac's energies, with the beam that their plans are recalculated with."""
    return [row for row in linac_beams() if row.energy]


@router.get("/beam-models/{model_id}", auth=VIEW, response=answers(BeamModelOut))
def get_beam_model(request: Request, model_id: Id) -> BeamEvidence:
    """A fitted beam's numbers and validation. `/models?task=beam` lists them all."""
    return BeamEvidence(get_object_or_404(selectors.beam_versions(), pk=model_id))


@router.get("/ct-calibrations", auth=VIEW, response=answers(list[CtCalibrationOut]))
def list_ct_calibrations(request: Request) -> list[CtTable]:
    """The clinic's tables that are in force."""
    return list(selectors.ct_tables_in_force().values())
