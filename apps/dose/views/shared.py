"""What the pages of a case and of its predictions have in common."""

from typing import Any

from django.shortcuts import get_object_or_404

from apps.audit.services import record_opened
from apps.core.access import Request
from apps.dose import display, selectors
from apps.dose.models import Case, Setup
from ml_engine.patient.positions import POSITIONS
from ml_engine.planning.templates import TEMPLATES


def opened(request: Request, case: Case) -> dict[str, Any]:
    record_opened(request, case, case.patient_identifier)
    facts = case.structure_set.facts
    return {
        "case": case,
        "structure_set": case.structure_set,
        "position": facts and POSITIONS[facts.position],
    }


def read_case(pk: int) -> Case:
    return get_object_or_404(selectors.cases().exclude(suggestions=()), pk=pk)


def side_by_side(setup: Setup, sides: list[display.ShownDose]) -> dict[str, Any]:
    template = TEMPLATES.get(setup.template)
    return {
        "setup": setup,
        "site_template": template,
        "caution": template and template.caution(setup.choices, selectors.fractions_of(setup.case)),
        "sides": sides,
        "goal_rows": display.goal_rows(sides),
        "groups": display.metric_groups(setup, sides),
    }
