from typing import Any

from apps.accounts.models import User
from apps.dose import selectors, services
from apps.imaging.models import DicomFile, StructureSet
from apps.plans.models import Plan


def add_case(structure_set: StructureSet, by: User | None, **_: Any) -> None:
    services.add_case(by, structure_set)


def update_case_anatomy(structure_set: StructureSet, changed: bool, **_: Any) -> None:
    services.follow_anatomy(structure_set.case, changed)


def update_cases_of_dose(dose: DicomFile, **_: Any) -> None:
    services.request_updates(selectors.cases().filter(structure_set__file__frame_uid=dose.frame_uid))


def update_cases_of_plan(plan: Plan, **_: Any) -> None:
    services.request_updates(selectors.cases_of_plan(plan))
