from typing import Any

from apps.dose.services import request_update
from apps.plans.models import Plan


def look_for_its_case(plan: Plan, **_: Any) -> None:
    if plan.patient and not plan.is_stand_in:
        for case in plan.patient.dose_cases.filter(due_at=None).order_by("pk"):  # the others are due anyway
            request_update(case)
