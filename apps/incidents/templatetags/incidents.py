"""Incidents on the pages of other apps."""

from typing import Any

from django import template
from django.db.models import Q

from apps.deliveries.models import Field
from apps.incidents import selectors
from apps.incidents.models import OPEN_STATES, Incident
from apps.machines.models import Machine
from apps.plans.models import Plan

register = template.Library()
MOST_ENDED_SHOWN = 5


@register.inclusion_tag("incidents/machine_card.html", takes_context=True)
def machine_incidents(context: template.Context, machine: Machine) -> dict[str, Any]:
    ended = Incident.objects.filter(machine=machine).exclude(state__in=OPEN_STATES)[:MOST_ENDED_SHOWN]
    shown = selectors.incidents().filter(Q(state__in=OPEN_STATES) | Q(pk__in=ended), machine=machine)
    incidents = sorted(shown, key=lambda one: not one.is_open)
    return {"machine": machine, "incidents": incidents, "can": context["can"]}


@register.inclusion_tag("incidents/links.html")
def plan_incidents(plan: Plan) -> dict[str, Any]:
    return {"incidents": selectors.of_plan(plan.pk)}


@register.simple_tag
def incident_of(field: Field, part_key: str) -> Incident | None:
    seen = selectors.sightings().filter(field=field, incident__part=part_key).values("incident")
    return Incident.objects.filter(pk__in=seen).first()
