"""Dose on the pages of other apps."""

from typing import Any

from django import template
from django.utils.html import format_html

from apps.core.templatetags.ui import badge
from apps.deliveries.models import Field
from apps.dose_checks import charts, display, selectors
from apps.dose_checks.models import Cause, DeliveredDose, DeliveredVerdict, PlanDose
from apps.dose_checks.status import status_of
from apps.plans.models import Plan
from ml_engine.criteria import floored
from ml_engine.dose_check.results import signed

register = template.Library()


@register.simple_tag
def dose_change(percent: float | None, tone: str = "") -> str:
    """A signed percentage, which is marked if it has a tone."""
    text = "—" if percent is None else signed(percent)
    return badge(text, tone) if tone else format_html("{}", text)


@register.filter
def passing_rate(percent: float | None) -> str:
    return "—" if percent is None else floored(percent)


def _page(context: template.Context, plan: Plan) -> dict[str, Any]:
    return {"plan": plan, "can": context.get("can"), "csrf_token": context.get("csrf_token")}


def _progress(plan: Plan) -> PlanDose:
    return PlanDose.objects.select_related("job").filter(plan=plan).first() or PlanDose()


@register.inclusion_tag("dose_checks/check_panel.html", takes_context=True)
def dose_check_panel(context: template.Context, plan: Plan) -> dict[str, Any]:
    status = status_of(plan)
    failed = [one for one in selectors.checks_of(plan) if one.is_failure and one != status.check]
    job = _progress(plan).job
    return _page(context, plan) | {
        "status": status,
        "check": status.check,
        "can_be_asked": status.cause in (Cause.NOT_RUN, Cause.REFUSED),
        "earlier_failures": failed,
        "job": job if job and job.state != job.State.DONE else None,
    }


@register.inclusion_tag("dose_checks/delivered_panel.html", takes_context=True)
def delivered_dose_panel(context: template.Context, plan: Plan) -> dict[str, Any]:
    state = _progress(plan)
    rows = list(selectors.delivered_doses().filter(plan=plan).exclude(state=DeliveredDose.State.OUTDATED))
    fractions = [row for row in rows if row.is_current]
    shown = _page(context, plan) | {
        "state": state,
        "is_delivered": bool(rows) or plan.fields.filter(beam__isnull=False, cut_short=False).exists(),
        "taken_away": [row for row in rows if not row.is_current],
    }
    if fractions:
        latest = next((row for row in reversed(fractions) if row.effect), None)
        shown |= {
            "latest": fractions[-1],
            "headline": display.headline(fractions[-1], state.course),
            "worst": min(reversed(fractions), key=lambda row: DeliveredVerdict.values.index(row.verdict)),
            "by_fraction": charts.by_fraction(fractions),
            "changes": latest and display.change_table(latest, state.course),
        }
    return shown


@register.inclusion_tag("dose_checks/field_panel.html")
def field_dose(field: Field) -> dict[str, Any]:
    fraction = selectors.doses_of_fields([field]).get(field.pk)
    effect = fraction and fraction.field_effects.get(field.pk)
    return {
        "field": field,
        "fraction": fraction,
        "effect": effect,
        "tone": effect and DeliveredDose.TONES[effect.level],
        "state": None if fraction else _progress(field.plan),
    }
