"""Trying geometries on a case: the dial, the search and corrections."""

from django.contrib import messages
from django.db.models import F
from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, showing_errors
from apps.dose import dial
from apps.dose.forms import SearchForm, WithdrawForm
from apps.dose.models import Case, DosePrediction, Setup
from apps.dose.services import geometries
from apps.dose.views.shared import opened, read_case
from ml_engine.errors import InputError
from ml_engine.voltron.geometry import parse_geometry

KEPT_LENGTH = 1000  # of a typed geometry that comes back in the page's address


@requires(Can.VIEW)
def case_fields(request: Request, pk: int) -> HttpResponse:
    """What the dial draws for a text. Only the server reads the notation."""
    return JsonResponse(dial.reading(request.GET.get("gantry", ""), read_case(pk)))


@requires(Can.VIEW)
def case_slice(request: Request, pk: int) -> HttpResponse:
    setup = get_object_or_404(Setup, case__pk=pk, case__setup=F("pk"))
    return JsonResponse(dial.picture(request.GET.get("at", ""), setup))


@requires(Can.PHYSICS)
@require_POST
def case_predict(request: Request, pk: int) -> HttpResponse:
    case = read_case(pk)
    typed = request.POST.get("gantry", "")
    with showing_errors(request):
        prediction = geometries.add_geometry(request.user, case, parse_geometry(typed, case.facts.position))
        _say_if_renewed(request, case, prediction.setup)
        if prediction.dose_id:
            messages.info(request, f"{prediction} has already been predicted.")
    return redirect(
        reverse("dose:case", args=[pk], query={"gantry": typed} if len(typed) <= KEPT_LENGTH else None)
    )


def _say_if_renewed(request: Request, case: Case, setup: Setup) -> None:
    if setup.pk != case.setup_id:
        messages.info(
            request, "The case's other geometries are predicted again, so that all can be ranked alike."
        )


@requires(Can.PHYSICS)
@require_POST
def case_search(request: Request, pk: int) -> HttpResponse:
    case, form = read_case(pk), SearchForm(request.POST)
    with showing_errors(request):
        if not form.is_valid():
            raise InputError(
                " ".join(map(str, form.non_field_errors())) or "Say how many beams or arcs to search for."
            )
        count, arcs = form.cleaned_data["count"], form.cleaned_data["kind"] == "arcs"
        search = geometries.start_search(request.user, case, count, arcs=arcs)
        _say_if_renewed(request, case, search.setup)
        if search.found:
            messages.info(
                request, f"The search for {search} has already found {case.described(search.found)}."
            )
    return redirect(case)


@requires(Can.PHYSICS)
@require_POST
def case_renew(request: Request, pk: int) -> HttpResponse:
    case = read_case(pk)
    with showing_errors(request):
        geometries.renew(request.user, case)
    return redirect(case)


@requires(Can.PHYSICS)
def prediction_withdraw(request: Request, pk: int) -> HttpResponse:
    prediction = get_object_or_404(DosePrediction, pk=pk)
    case = prediction.setup.case

    def save(form: WithdrawForm) -> Case:
        typed = form.cleaned_data["gantry"]
        instead = parse_geometry(typed, case.facts.position) if typed else None
        geometries.withdraw_geometry(request.user, prediction, form.cleaned_data["reason"], instead)
        return case

    opened(request, case)
    return form_page(
        request,
        WithdrawForm(**posted(request)),
        save,
        title=f"Correct or withdraw the geometry {prediction.described}",
        lead="It leaves the ranking and stays listed with your reason. Predict its fields again to bring it back.",
    )
