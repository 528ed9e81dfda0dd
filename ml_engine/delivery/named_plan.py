"""Links a logged field to a beam of the plan that a person named for it."""

from collections.abc import Mapping
from dataclasses import replace

from ml_engine.delivery.matching import BeamSignature, FieldSignature, Match, match
from ml_engine.delivery.model import PlanBeam


def match_in_plan(
    signature: FieldSignature, beams: Mapping[PlanBeam, BeamSignature]
) -> tuple[PlanBeam | None, Match[PlanBeam]]:
    """The field's beam, and the evidence. A lone doubtful beam will do, whatever its patient."""
    found = match(signature, beams)
    if not found.candidates:
        found = match(replace(signature, patient_id="", patient_and_plan=""), beams)
    return found.candidates[0][0] if len(found.candidates) == 1 else None, found
