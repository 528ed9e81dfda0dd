from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from apps.deliveries.models import Field
from apps.deliveries.selectors import AWAITING_TREATMENT, live_plans
from apps.dose_checks import backlog, selectors, services
from apps.dose_checks.models import IS_DUE, PlanDose
from apps.dose_checks.status import lacking_pieces
from apps.imaging.models import DicomFile, StructureSet
from apps.imaging.selectors import recent_scanners
from apps.jobs import clock
from apps.jobs.models import Job, Queue
from apps.jobs.services import enqueue_unless_queued, in_group
from apps.plans.models import Plan
from apps.plans.selectors import plans_on
from apps.plans.signals import evidence_changed


def check_plan(plan: Plan, **_: Any) -> None:
    """An upgrade stores every old plan again, so only those that a patient may still receive are checked."""
    if not (plan.structure_set_id and live_plans().filter(pk=plan.pk).exists()):
        return
    check = selectors.current_checks().filter(plan=plan).first()
    if check and plan.structure_set and check.inputs.anatomy == plan.structure_set.anatomy_id:
        backlog.ask_for_rechecks([plan.pk])  # a new export, which may state another prescription
    elif PlanDose.objects.filter(pk=plan.pk).exists():
        services.follow_pieces([plan])
    elif not lacking_pieces([plan]):
        backlog.ask_for_checks([plan.pk])


def follow_the_linac(plan: Plan, **_: Any) -> None:
    """A stored plan is announced again when the linac that it names is added, which may have beams of its own."""
    checked = PlanDose.objects.filter(pk=plan.pk).filter(~Q(obstacle="") | Q(basis__isnull=False))
    backlog.ask_for_rechecks(checked.values_list("pk", flat=True))


def check_plans_on_structures(structure_set: StructureSet, changed: bool = True, **_: Any) -> None:
    if not (structure_set.file and (changed or not structure_set.anatomy_id or structure_set.is_outdated)):
        return
    plans = Plan.objects.filter(pk__in=[plan.pk for plan in plans_on(structure_set)])
    if clock.age(structure_set.file.received_at) > AWAITING_TREATMENT:
        # An upgrade reads old structure sets again, which is no reason to check a finished course for the first time.
        plans = plans.filter(Q(pk__in=live_plans().filter(pk__in=plans)) | Q(dose__basis__isnull=False))
    services.follow_pieces(list(plans.select_related("patient")))


def check_plans_of_dose(dose: DicomFile, **_: Any) -> None:
    plans = Plan.objects.filter(uid=dose.refers_to).exclude(Q(uid="") | Q(original=None))
    services.follow_pieces(list(plans.select_related("patient")))


def calculate_fields(field_ids: list[int], **_: Any) -> None:
    linked = Field.objects.filter(pk__in=field_ids, beam__isnull=False)
    backlog.ask_for_fractions(set(linked.values_list("plan_id", flat=True)))


def calculate_regrouped(plan_ids: list[int], **_: Any) -> None:
    """Fields may have left these plans, or a treatment record may tell of a beam that has no log."""
    calculated = Exists(selectors.current_doses().filter(plan=OuterRef("pk")))
    rows = PlanDose.objects.filter(calculated | IS_DUE, pk__in=plan_ids)
    backlog.ask_for_fractions(rows.values_list("pk", flat=True))


def recheck_plans(machine_ids: list[int], scanner: str | None, **_: Any) -> None:
    enqueue_unless_queued("dose_checks.recheck", machine_ids=sorted(machine_ids) if scanner is None else None)


def follow_the_policy(**_: Any) -> None:
    if PlanDose.objects.exists():
        enqueue_unless_queued("dose_checks.follow_policy")


def scanners_met(**_: Any) -> list[str]:
    return recent_scanners()


def keep_working(job: Job, **_: Any) -> None:
    if job.queue == Queue.DOSE:
        with in_group(job.group):
            backlog.dispatch()


def tell_of_failure(job: Job, **_: Any) -> None:
    """Else the worklist would go on saying that the dose is being calculated."""
    if job.kind == backlog.UPDATE_JOB and job.state != Job.State.DONE:
        with transaction.atomic():
            evidence_changed.send(Plan, plan_ids=[job.arguments["plan_id"]])


def give_up_on_logs(**_: Any) -> None:
    """A log that never comes sends no news, so each run looks."""
    if selectors.with_late_logs().exists():
        enqueue_unless_queued("dose_checks.late_logs")
