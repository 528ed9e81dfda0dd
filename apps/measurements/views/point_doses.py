from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, reason_page
from apps.core.lists import list_page
from apps.measurements import forms, selectors
from apps.measurements.filtersets import PointDoseFilter
from apps.measurements.models import PointDose
from apps.measurements.services import point_doses
from apps.measurements.tables import PointDoseTable
from apps.measurements.views.history import with_history
from apps.plans.models import Plan


@requires(Can.VIEW)
def point_dose_list(request: Request) -> HttpResponse:
    rows = selectors.point_doses().select_related("plan__patient", "beam").order_by("-measured_at", "-pk")
    return list_page(request, rows, PointDoseTable, PointDoseFilter, title="Chamber doses")


def _opened(request: Request, pk: int) -> PointDose:
    row = get_object_or_404(PointDose.objects.select_related("plan__patient", "beam"), pk=pk)
    record_opened(request, row, row.audited_patient)
    return row


def _of(plan: Plan) -> str:
    return f"{plan.patient or 'No patient'}, {plan}"


@requires(Can.VIEW)
def point_dose_detail(request: Request, pk: int) -> HttpResponse:
    row = _opened(request, pk)
    context = {
        "title": f"Chamber dose {row.pk}",
        **with_history(row),
    }
    return render(request, "measurements/point_dose.html", context)


@requires(Can.PHYSICS)
def point_dose_add(request: Request, pk: int) -> HttpResponse:
    plan = get_object_or_404(Plan, pk=pk)
    plan = plan.merged_into or plan
    record_opened(request, plan, plan.patient_identifier)

    def save(form: forms.PointDoseForm) -> PointDose:
        stated = dict(form.cleaned_data)
        beam = stated.pop("beam")
        return point_doses.add(request.user, plan, point_doses.Reading(**stated), beam)

    form = forms.PointDoseForm(plan, **posted(request))
    return form_page(request, form, save, title="Enter a chamber dose", lead=_of(plan))


@requires(Can.PHYSICS)
def point_dose_correct(request: Request, pk: int) -> HttpResponse:
    row = _opened(request, pk)
    return form_page(
        request,
        forms.PointDoseCorrectionForm(row, **posted(request)),
        lambda form: point_doses.correct(request.user, row, form.cleaned_data["reason"], **form.changes),
        title=f"Correct {row}",
        lead=f"{_of(row.plan)}. The old entry is kept. Enter a remeasurement as a new chamber dose.",
    )


@requires(Can.PHYSICS)
def point_dose_withdraw(request: Request, pk: int) -> HttpResponse:
    row = _opened(request, pk)
    return reason_page(
        request,
        lambda reason: point_doses.withdraw(request.user, row, reason),
        title=f"Withdraw {row}",
        lead=f"{_of(row.plan)}: {row.summary}. It stays on record, and counts for nothing.",
        submit="Withdraw",
    )
