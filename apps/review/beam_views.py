"""The panels of a plan's page that read its RT Plan again, or many other plans. The page fetches them afterwards."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from apps.core.access import Can, Request, requires
from apps.deliveries.charts import heat_map
from apps.plans.selectors import planned
from apps.review import beam_angles
from apps.review.evidence import Evidence
from apps.review.planned_beams import angles_text, apertures_of
from apps.review.views import opened_plan
from ml_engine.errors import InputError


@requires(Can.VIEW)
def beams_panel(request: Request, pk: int) -> HttpResponse:
    plan = opened_plan(request, pk)
    rows: list[dict[str, Any]] = [{"stored": beam} for beam in plan.beams.defer("signature", "model_input")]
    context: dict[str, Any] = {"plan": plan, "rows": rows}
    try:
        for row in rows:
            row["read"] = beam = planned(row["stored"])
            axes = (beam.delivery.gantry_deg, beam.delivery.collimator_deg, beam.delivery.couch_deg)
            row["angles"] = [angles_text(axis) for axis in axes]
        if rows:
            context["figure"], context["caption"] = beam_angles.picture(plan, [row["read"] for row in rows])
    except InputError as error:
        context["problem"] = str(error)
    return render(request, "review/beams.html", context)


@requires(Can.VIEW)
def apertures_panel(request: Request, pk: int, number: int) -> HttpResponse:
    from ml_engine.delivery.maps import FluenceGrid, fluence

    plan = opened_plan(request, pk)
    beams = plan.beams.defer("signature", "model_input")
    context: dict[str, Any] = {
        "plan": plan,
        "beams": beams,
        "chosen": get_object_or_404(beams, number=number),
    }
    try:
        beam = planned(context["chosen"])
        mapped = fluence(beam.delivery, grid=FluenceGrid.around(beam.delivery))
        context["fluence"] = heat_map(mapped.values, mapped.grid, "MU", colorscale="Viridis", zmin=0)
        context |= {"apertures": apertures_of(beam.delivery), "left_out": beam.modifiers}
    except InputError as error:
        context["problem"] = str(error)
    return render(request, "review/apertures.html", context)


@requires(Can.VIEW)
def why_panel(request: Request, pk: int) -> HttpResponse:
    explanation = Evidence(opened_plan(request, pk)).triage.explanation
    return render(request, "predictions/why.html", {"why": explanation})
