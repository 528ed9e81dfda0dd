from typing import Any

from django.db.models import Q

from apps.imaging.models import DicomFile, StructureSet
from apps.plans.models import Plan
from apps.plans.selectors import plans_on
from apps.plans.services import tie_imaging


def tie_plans_made_on_it(structure_set: StructureSet, **_: Any) -> None:
    for plan in plans_on(structure_set):
        tie_imaging(plan)


def tie_its_plan(dose: DicomFile, **_: Any) -> None:
    for plan in (
        Plan.with_uncheckable.filter(uid=dose.refers_to).exclude(Q(uid="") | Q(original=None)).order_by("pk")
    ):
        tie_imaging(plan)
