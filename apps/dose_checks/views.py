from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.deliveries.models import Field
from apps.deliveries.wording import causes
from apps.dose_checks import charts, display, selectors, services
from apps.dose_checks.filtersets import CheckFilter
from apps.dose_checks.forms import GoalsForm
from apps.dose_checks.models import DeliveredDose, DoseCheck, GoalSet
from apps.dose_checks.status import status_of
from apps.dose_checks.tables import CheckTable
from apps.imaging import volumes
from apps.plans.models import Plan
from ml_engine.patient.dose import Dose

GOAL_SETS_SHOWN = 50


def _check(pk: int) -> DoseCheck:
    rows = DoseCheck.objects.select_related("plan__patient", "machine", "basis").defer("basis__sampled")
    return get_object_or_404(rows, pk=pk)


def _fraction(pk: int) -> DeliveredDose:
    return get_object_or_404(DeliveredDose.objects.select_related("plan__patient", "machine", "basis"), pk=pk)


@requires(Can.VIEW)
def check_list(request: Request) -> HttpResponse:
    checks = selectors.current_checks().select_related("plan__patient", "machine")
    return list_page(request, checks, CheckTable, CheckFilter, title="Dose checks")


@requires(Can.VIEW)
def check_detail(request: Request, pk: int) -> HttpResponse:
    check = _check(pk)
    record_opened(request, check, check.plan.patient_identifier)
    context = {
        "title": "Dose check",
        "check": check,
        "plan": check.plan,
        "result": check.result,
        "status": status_of(check.plan),
        "history": selectors.checks_of(check.plan),
        "histograms": charts.check_histograms(check.result),
        "viewer": display.viewer(check, check.basis, {"planned": "Planned", "recalculated": "Recalculated"}),
    }
    return render(request, "dose_checks/check.html", context | display.with_tones(check.result))


@requires(Can.OPERATE)
@require_POST
def check_again(request: Request, pk: int) -> HttpResponse:
    plan = get_object_or_404(Plan.objects.select_related("patient"), pk=pk)
    with showing_errors(request):
        services.check_again(request.user, plan)
        messages.info(request, "The dose check is queued. If nothing has changed, the last result stands.")
    return redirect(plan)


@requires(Can.VIEW)
def fraction_detail(request: Request, pk: int) -> HttpResponse:
    from ml_engine.dose_check.course import curves

    fraction = _fraction(pk)
    plan, sampled = fraction.plan, fraction.basis.sampled
    record_opened(request, fraction, plan.patient_identifier)
    current = list(selectors.current_doses().filter(plan=plan))
    fields = (
        Field.objects.filter(pk__in=fraction.field_ids)
        .select_related("detail")
        .order_by("delivered_at", "index")
    )
    context: dict[str, Any] = {
        "title": "Delivered dose",
        "fraction": fraction,
        "plan": plan,
        "headline": display.headline(fraction, None),
        "sampled": sampled,
        "fractions": current,
        "by_fraction": current and charts.by_fraction(current),
        "fields": [(one, causes(one, one.detail), fraction.field_effects.get(one.pk)) for one in fields],
        "viewer": display.viewer(fraction, fraction.basis, {"planned": "Planned", "delivered": "Delivered"}),
    }
    if record := fraction.record:
        so_far = selectors.fractions_up_to(fraction)
        names = dict(plan.beams.values_list("number", "name"))
        course = selectors.course_after(sampled, so_far)
        context |= {
            "course": course,
            "headline": display.headline(fraction, course),
            "changes": display.change_table(fraction, course),
            "missed": [(one, names.get(one.beam)) for one in record.fields if not one.key],
            "histograms": charts.delivered_histograms(curves(sampled, [record])),
        }
    return render(request, "dose_checks/fraction.html", context)


@requires(Can.VIEW)
@require_POST
def fraction_calculate(request: Request, pk: int) -> HttpResponse:
    fraction = get_object_or_404(selectors.delivered_doses(), pk=pk)
    with showing_errors(request):
        services.ask_for_volumes(request.user, fraction)
    return redirect(f"{fraction.get_absolute_url()}#slices")


def _volume(row: DoseCheck | DeliveredDose, name: str) -> HttpResponse:
    facts = row.basis.facts
    if not (facts and row.volumes and name in ("anatomy", *row.volumes.files)):
        raise Http404
    if name == "anatomy":
        return volumes.for_browser(volumes.anatomy_for_viewer(facts, row.basis.inputs.anatomy))
    sha256, grid = row.volumes.files[name], row.volumes.grid
    return volumes.for_browser(volumes.volume_for_viewer(facts, sha256, grid, smooth=name != "gamma"))


@requires(Can.VIEW)
def check_volume(request: Request, pk: int, name: str) -> HttpResponse:
    return _volume(_check(pk), name)


@requires(Can.VIEW)
def fraction_volume(request: Request, pk: int, name: str) -> HttpResponse:
    return _volume(_fraction(pk), name)


def _export(request: Request, row: DoseCheck | DeliveredDose, name: str) -> HttpResponse:
    from apps.dose_checks.exporting import rt_dose

    if not row.volumes:
        raise Http404
    record_opened(request, row, row.plan.patient_identifier)
    data = rt_dose(row, Dose(volumes.read_volume(row.volumes.files[name]), row.volumes.grid))
    return download(data, f"{name}-{row.pk}-not-for-treatment.dcm", "application/dicom")


@requires(Can.VIEW)
def check_export(request: Request, pk: int) -> HttpResponse:
    return _export(request, _check(pk), "recalculated")


@requires(Can.VIEW)
def fraction_export(request: Request, pk: int) -> HttpResponse:
    return _export(request, _fraction(pk), "delivered")


@requires(Can.VIEW)
def goal_list(request: Request) -> HttpResponse:
    history = list(GoalSet.objects.select_related("set_by")[:GOAL_SETS_SHOWN])
    return render(request, "dose_checks/goals.html", {"title": "DVH goals", "history": history})


@requires(Can.PHYSICS)
def goals_edit(request: Request) -> HttpResponse:
    in_force = selectors.goals_in_force()
    return form_page(
        request,
        GoalsForm(**posted(request), initial={"goals": in_force.text if in_force else ""}),
        lambda form: services.set_goals(request.user, **form.cleaned_data),
        title="Change the DVH goals",
        lead="They apply to every dose check from now on. Stored checks keep the goals that they were judged by.",
    )
