"""Machine tests on the pages of other apps."""

from typing import Any

from django import template

from apps.incidents.models import OF_TESTS
from apps.incidents.selectors import open_incidents
from apps.machine_qa import holds
from apps.policy.selectors import in_force

register = template.Library()


@register.inclusion_tag("machine_qa/stopped.html")
def stopped_by_tests(machine_id: int | None) -> dict[str, Any]:
    if not machine_id:
        return {}
    incidents = open_incidents().filter(machine=machine_id, part__startswith=OF_TESTS)
    return {"incidents": incidents, "hold": holds.by_machine(in_force()).get(machine_id)}
