"""Brings a case up to date with its anatomy, plans and planned doses. Each step may be repeated."""

from contextlib import suppress

from django.db import transaction
from django.db.models import Q

from apps.dose import selectors
from apps.dose.models import Case, Reference
from apps.dose.services import geometries, setups
from apps.files.services import read
from apps.imaging.selectors import anatomy_of, doses_of
from apps.imaging.volumes import store_volume
from apps.plans.models import Plan
from apps.plans.selectors import outline_of, plans_on
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_reference_plan
from ml_engine.formats.rtdose import read_dose
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.choices import FROM_NAME, archived_choices, suggest
from ml_engine.voltron.plan_geometry import PlanGeometry


@transaction.atomic
def update(case_id: int) -> None:
    """Read the case's planned doses, suggest its roles, and queue the predictions of its plans."""
    case = setups.locked(case_id)
    if not case.structure_set.anatomy_id or case.structure_set.is_replaced:
        return
    if file := case.structure_set.file:
        for dose in doses_of(case.patient, frame_uid=file.frame_uid):
            facts = {"label": dose.label or f"no. {dose.pk}", "plan_uid": dose.refers_to}
            case.references.get_or_create(original_id=dose.original_id, defaults=facts)
    archived = selectors.archived(case)
    plans = {
        plan.uid: plan for plan in plans_on(case.structure_set) if plan.uid
    }  # of two versions, the later
    # Only its plan tells whether a dose is the whole course, so it is read again when that arrives.
    for reference in case.references.filter(Q(dose=None) | Q(plan__isnull=True, plan_uid__in=plans)):
        try:
            if archived:
                _read_archived(reference, archived)
            else:
                _read_planned(reference, case, plans.get(reference.plan_uid))
            reference.refusal = ""
        except InputError as error:
            reference.dose, reference.refusal = None, str(error)
        reference.save()

    anatomy, planned = anatomy_of(case.structure_set), selectors.plans_of(case)
    stated = [dose for plan in planned for dose in plan.doses]
    case.suggestions = archived_choices(archived) if archived else suggest(anatomy, stated)
    case.save(update_fields=["suggestions"])
    # A plan is predicted before anyone has confirmed the roles only if no prescription or body is guessed.
    targets = [each for each in case.suggestions if each.role == RoiRole.TARGET]
    is_all_stated = (
        any(plan.fields for plan in planned)
        and all(target.dose_gy and target.dose_source != FROM_NAME for target in targets)
        and all(region.number is not None for region in anatomy.regions)
    )
    if not case.setup and (archived or is_all_stated):
        with suppress(InputError):  # whoever confirms the roles is told
            setups.put_in_force(None, case, setups.suggested_wishes(case), confirmed=bool(archived))
    geometries.follow_plans(case)


def _read_archived(reference: Reference, archived: PlanningCase) -> None:
    plan = read_reference_plan(read(reference.original_id), archived)
    if plan.dose_gy.min() < 0:
        raise InputError("the dose is negative in places")
    reference.plan = PlanGeometry(reference.label, fields=plan.fields)
    reference.dose = store_volume(plan.dose_gy)


def _read_planned(reference: Reference, case: Case, plan: Plan | None) -> None:
    groups = None
    with suppress(InputError):  # the case's page says why its plan cannot be read
        groups = outline_of(plan.original_id or "").fraction_groups if plan else None
    dose = read_dose(read(reference.original_id), case.facts.position, groups)
    reference.dose = store_volume(dose.on(case.facts.grid))
    reference.plan = selectors.geometry(plan, case) if plan else None
