from typing import Any

from django.db.models import Q

from apps.imaging.models import DicomFile, StructureSet
from apps.jobs.services import enqueue_unless_queued
from apps.plans.models import Plan
from apps.plans.selectors import plans_on
from apps.plans.services import link_imaging


def link_plans_to_structure_set(structure_set: StructureSet, **_: Any) -> None:
    for plan in plans_on(structure_set):
        link_imaging(plan)


def link_plan_to_dose(dose: DicomFile, **_: Any) -> None:
    for plan in (
        Plan.with_uncheckable.filter(uid=dose.refers_to).exclude(Q(uid="") | Q(original=None)).order_by("pk")
    ):
        link_imaging(plan)


def find_machines_of_plans(changed: set[str], **_: Any) -> None:
    if changed & {"name", "plan_name"} and Plan.objects.filter(machine=None).exists():
        enqueue_unless_queued("plans.find_machines")
