"""For each kind of stored file, how today's reading of it differs from the stored one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from apps.dose.models import Case
from apps.measurements import rereading
from apps.measurements.models import Sheet
from apps.plans.models import Plan
from apps.plans.selectors import reading_differences
from apps.scans.models import ScanFile
from apps.scans.services import check_reading


@dataclass(frozen=True)
class Found:
    title: str
    differences: Sequence[str]
    plan_ids: Sequence[int] = ()


@dataclass(frozen=True)
class Check:
    stored: Callable[[], QuerySet[Any]]
    compare: Callable[[Any], Found]
    remedy: str


def _plan(plan: Plan) -> Found:
    return Found(f"{plan.patient or 'No patient'}, {plan}", reading_differences(plan), [plan.pk])


def _sheet(sheet: Sheet) -> Found:
    found = rereading.differences(sheet)
    plan_ids = {one.measurement.plan_id for one in found if one.measurement}
    return Found(sheet.name, [one.sentence for one in found], [pk for pk in plan_ids if pk])


def _case(case: Case) -> Found:
    from apps.imaging import assembly  # loads pydicom, which most pages never need

    return Found(
        f"{case.patient or 'No patient'}, {case.label}", assembly.reading_differences(case.structure_set)
    )


CHECKS = {
    "plan": Check(
        lambda: Plan.objects.exclude(original=None).select_related("patient"),
        _plan,
        "Upload its RT Plan again to store today's reading as a new version, or export it anew if it is refused.",
    ),
    "sheet": Check(
        lambda: Sheet.objects.exclude(stored_at=None),
        _sheet,
        "Open the sheet and store it again, or undo its import.",
    ),
    "scan file": Check(
        ScanFile.objects.all,
        lambda file: Found(file.name, check_reading(file)),
        "Open its set and take the new reading. Then check anything that was exported from it.",
    ),
    "dose case": Check(
        lambda: Case.objects.exclude(setup=None).select_related("structure_set__patient"),
        _case,
        "Open the case and choose Read again. That makes a new case, and keeps this one as a record.",
    ),
}
