from typing import Any

from django import template

from apps.measurements.selectors import plan_point_doses
from apps.plans.models import Plan

register = template.Library()


@register.inclusion_tag("measurements/point_doses_panel.html", takes_context=True)
def point_doses_panel(context: template.Context, plan: Plan) -> dict[str, Any]:
    return {"plan": plan, "rows": plan_point_doses(plan.pk), "can": context.get("can")}
