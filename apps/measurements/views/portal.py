from typing import Any

from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, reason_page, showing_errors
from apps.core.lists import list_page
from apps.files import services as files
from apps.measurements import forms, selectors
from apps.measurements.charts import portal_figures
from apps.measurements.models import Comparison, Image, Measurement
from apps.measurements.services import comparing
from apps.measurements.stored_rows import latest_rates
from apps.measurements.tables import ImageTable
from apps.plans.models import Plan
from ml_engine.criteria import LABELS, STANDARD, TG218
from ml_engine.errors import InputError
from ml_engine.portal import PortalMaps


@requires(Can.PHYSICS)
def comparison_upload(request: Request, pk: int | None = None) -> HttpResponse:
    plan = get_object_or_404(Plan, pk=pk) if pk else None
    if plan:
        record_opened(request, plan, plan.patient_identifier)

    @forms.whole_sentences()
    def save(form: forms.ComparisonForm) -> Comparison:
        (_, predicted), (_, measured) = form.cleaned_data["predicted"], form.cleaned_data["measured"]
        comparison = comparing.request_comparison(
            request.user, predicted, measured, form.cleaned_data.get("beam"), plan
        )
        if comparison.maps_id:
            messages.info(request, "These images have been compared before. Their results are stored once.")
        return comparison

    lead = (
        f"{plan.patient or 'No patient'}, {plan}"
        if plan
        else "The images' references find the plan and the field."
    )
    form = forms.ComparisonForm(plan, **posted(request))
    return form_page(request, form, save, title="Compare portal images", lead=lead, submit="Compare")


def _opened(request: Request, pk: int) -> tuple[Comparison, list[Measurement]]:
    comparison = get_object_or_404(Comparison, pk=pk)
    record_opened(request, comparison, comparison.patient_identifier)
    return comparison, latest_rates(comparison)


def _stamp(rows: list[Measurement]) -> list[tuple[int, int | None]]:
    return [(row.pk, row.beam_id) for row in rows]


@requires(Can.VIEW)
def comparison_detail(request: Request, pk: int) -> HttpResponse:
    comparison, rows = _opened(request, pk)
    context: dict[str, Any] = {"title": "Portal images", "comparison": comparison, "job": comparison.job}
    if comparison.maps_id:
        maps = PortalMaps.from_bytes(files.read(comparison.maps_id))
        index = LABELS.index(label if (label := request.GET.get("criteria")) in LABELS else TG218.label)
        context |= {
            "rows": list(zip(LABELS, rows, strict=True)),
            "row": next((row for row in rows if not row.withdrawn), rows[0]),
            "shown": STANDARD[index],
            "covered_percent": float(maps.covered_percent),
            "figures": portal_figures(maps, index),
        }
    return render(request, "measurements/comparison.html", context)


@requires(Can.PHYSICS)
def comparison_move(request: Request, pk: int) -> HttpResponse:
    comparison, rows = _opened(request, pk)
    if not (plans := selectors.candidate_plans(rows[:1])[rows[0].pk] if rows else []):
        messages.warning(request, "These images have no results yet, or no plan has their patient ID.")
        return redirect(comparison)

    @forms.whole_sentences()
    def save(form: forms.MoveForm) -> Comparison:
        return comparing.move(request.user, comparison, **form.cleaned_data)

    return form_page(
        request,
        forms.MoveForm(plans, **posted(request)),
        save,
        title=f"Move {comparison}",
        lead="All four rates then count for the beam that you choose. The old ones are kept.",
        submit="Move",
        stamp=_stamp(rows),
    )


@requires(Can.PHYSICS)
def comparison_withdraw(request: Request, pk: int) -> HttpResponse:
    comparison, rows = _opened(request, pk)
    return reason_page(
        request,
        lambda reason: comparing.withdraw(request.user, comparison, reason),
        title=f"Withdraw {comparison}",
        lead="All four rates stay on record, and count for nothing.",
        submit="Withdraw",
        stamp=_stamp(rows),
    )


@requires(Can.VIEW)
def image_list(request: Request) -> HttpResponse:
    return list_page(
        request,
        selectors.unpaired_images(),
        ImageTable,
        title="Portal images not yet compared",
        lead="A measured image is compared once the one prediction with its patient ID, plan UID and beam is here.",
    )


@requires(Can.VIEW)
def image_detail(request: Request, pk: int) -> HttpResponse:
    image = get_object_or_404(Image, pk=pk)
    record_opened(request, image, image.patient_identifier)
    comparisons = Comparison.objects.filter(Q(measured=image.original_id) | Q(predicted=image.original_id))
    context = {
        "image": image,
        "comparisons": comparisons.select_related("job"),
        "form": forms.PairForm(image),
    }
    return render(request, "measurements/image.html", {"title": str(image).capitalize(), **context})


@requires(Can.PHYSICS)
@require_POST
def image_pair(request: Request, pk: int) -> HttpResponse:
    image = get_object_or_404(Image, pk=pk)
    with showing_errors(request), forms.whole_sentences():
        if not (form := forms.PairForm(image, **posted(request))).is_valid():
            raise InputError("Choose the predicted image.")
        return redirect(comparing.pair_images(request.user, form.cleaned_data["predicted"], image))
    return redirect(image)
