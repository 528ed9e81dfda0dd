from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import F
from django.shortcuts import get_object_or_404
from ninja import Router, Status
from pydantic import ConfigDict, Field, StrictFloat

from apps.api.auth import PHYSICS, VIEW
from apps.api.lists import Page, documented, page, refuse
from apps.api.routes.results import NO_NUL, Withdrawal, Words
from apps.api.schemas import Id, In, Out, answers, one_of
from apps.audit.services import record_opened
from apps.core.access import Request
from apps.measurements import selectors
from apps.measurements.filtersets import PointDoseFilter
from apps.measurements.models import PointDose, PointVerdict
from apps.measurements.services import point_doses
from apps.plans.models import Beam, Plan

router = Router(tags=["Chamber doses"])
EXAMPLE: Any = {
    "plan_id": 1,
    "measured_gy": 2.013,
    "expected_gy": 2.0,
    "device": "CC13",
    "measured_at": "2026-03-02T18:30:00",
}


class ReadingIn(In):
    measured_gy: StrictFloat
    expected_gy: StrictFloat = Field(description="The planning system's, for one fraction of the same beams.")
    device: Words
    measured_at: datetime = Field(description="Without a zone, the clinic's time.")
    beam_id: Id | None = Field(None, description="Null for the whole plan.")
    place: str = Field("", pattern=NO_NUL, description="The phantom and the point, in words.")
    x_mm: StrictFloat | None = Field(None, description="With y and z, in the plan's DICOM coordinates.")
    y_mm: StrictFloat | None = None
    z_mm: StrictFloat | None = None
    comment: str = Field("", pattern=NO_NUL)

    def stated(self) -> dict[str, Any]:
        return self.model_dump(include=ReadingIn.model_fields.keys() - {"beam_id"})


class PointDoseIn(ReadingIn):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    plan_id: Id
    key: UUID | None = Field(
        None, description="Any UUID. Sending the same dose with it again stores nothing."
    )


class PointDoseCorrection(ReadingIn):
    reason: Words


class PointDoseOut(Out):
    id: int
    plan_id: int
    beam_id: int | None
    measured_gy: float
    expected_gy: float
    difference_percent: float
    device: str
    place: str
    x_mm: float | None
    y_mm: float | None
    z_mm: float | None
    measured_at: datetime
    comment: str
    verdict: str = one_of(PointVerdict)
    tolerance_percent: float
    action_percent: float
    recorded_at: datetime
    supersedes_id: int | None
    withdrawn: bool


class PointDoseInFull(PointDoseOut):
    superseded_by_id: int | None = Field(description="If set, this row no longer counts.")


def _beam(given: ReadingIn) -> Beam | None:
    beam = Beam.objects.filter(pk=given.beam_id or 0).first()
    if given.beam_id and not beam:
        raise refuse("body", {"beam_id": ["There is none with this id."]})
    return beam


@router.get(
    "/point-doses", auth=VIEW, response=answers(Page[PointDoseOut]), openapi_extra=documented(PointDoseFilter)
)
def list_point_doses(request: Request) -> Any:
    """Every chamber dose that has not been corrected or withdrawn, the latest entered first."""
    return page(request, selectors.point_doses(), PointDoseFilter)


@router.post("/point-doses", auth=PHYSICS, response=answers(PointDoseOut, 201))
def add_point_dose(request: Request, dose: PointDoseIn) -> Status[PointDose]:
    """Store one chamber reading, with the dose that was expected."""
    if not (plan := Plan.objects.filter(pk=dose.plan_id).first()):
        raise refuse("body", {"plan_id": ["There is none with this id."]})
    reading = point_doses.Reading(**dose.stated())
    return Status(201, point_doses.add(request.user, plan, reading, _beam(dose), dose.key))


@router.get("/point-doses/{id}", auth=VIEW, response=answers(PointDoseInFull))
def get_point_dose(request: Request, id: Id) -> PointDose:
    row = get_object_or_404(PointDose.objects.annotate(superseded_by_id=F("superseded_by")), pk=id)
    record_opened(request, row, row.audited_patient)
    return row


@router.post("/point-doses/{id}/correct", auth=PHYSICS, response=answers(PointDoseOut))
def correct_point_dose(request: Request, id: Id, correction: PointDoseCorrection) -> PointDose:
    """Put right a reading that was recorded wrongly. Send the whole reading; the old one is kept."""
    row = get_object_or_404(PointDose, pk=id)
    return point_doses.correct(
        request.user, row, correction.reason, beam=_beam(correction), **correction.stated()
    )


@router.post("/point-doses/{id}/withdraw", auth=PHYSICS, response=answers(PointDoseOut))
def withdraw_point_dose(request: Request, id: Id, withdrawal: Withdrawal) -> PointDose:
    """Withdraw a reading that should never have been stored. It stays visible, and counts for nothing."""
    return point_doses.withdraw(request.user, get_object_or_404(PointDose, pk=id), withdrawal.reason)
