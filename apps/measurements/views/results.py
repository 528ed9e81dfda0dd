from functools import partial

from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, reason_page, showing_errors
from apps.core.lists import PAGE_ROWS, list_page
from apps.machines.limits import LimitBook
from apps.measurements import forms, selectors, services
from apps.measurements.filtersets import MeasurementFilter
from apps.measurements.models import Measurement
from apps.measurements.services import relinking
from apps.measurements.tables import MeasurementTable, UnlinkedTable
from apps.measurements.views.history import with_history
from apps.plans.models import Plan
from ml_engine.errors import InputError
from ml_engine.formats.results import Result


@requires(Can.VIEW)
def measurement_list(request: Request) -> HttpResponse:
    return list_page(
        request,
        selectors.current().select_related("plan"),
        MeasurementTable,
        MeasurementFilter,
        title="Measurements",
        template="measurements/list.html",
        unlinked=selectors.unlinked().count(),
        undecided=selectors.undecided_sheets(),
        unpaired=selectors.unpaired_images().count(),
    )


@requires(Can.VIEW)
def unlinked_list(request: Request) -> HttpResponse:
    return list_page(
        request,
        selectors.unlinked().select_related("plan"),
        UnlinkedTable,
        MeasurementFilter,
        title="Results without a plan or field",
        lead="A result is linked when a plan with its UID, or its patient ID and plan name, arrives. "
        "The rest need a physicist.",
        template="measurements/unlinked.html",
    )


@requires(Can.PHYSICS)
@require_POST
def link_ticked(request: Request) -> HttpResponse:
    """Link the ticked results. Each box names its plan, so that what is linked is what the page showed."""
    with showing_errors(request), transaction.atomic():
        ticked = [box.split("-") for box in request.POST.getlist("link")[:PAGE_ROWS]]
        if not ticked or not all(
            len(pks) == 2 and all(pk.isdecimal() and len(pk) < 19 for pk in pks) for pks in ticked
        ):
            raise InputError("Tick the results to link.")
        for pk, plan_pk in ticked:
            relinking.link(
                request.user, get_object_or_404(Measurement, pk=pk), get_object_or_404(Plan, pk=plan_pk)
            )
        messages.info(request, f"Results linked: {len(ticked)}.")
    return redirect("measurements:unlinked")


def _opened(request: Request, pk: int) -> Measurement:
    row = get_object_or_404(Measurement, pk=pk)
    record_opened(request, row, row.audited_patient)
    return row


def _about(row: Measurement) -> str:
    names = [row.patient_identifier or "No patient ID", row.plan_name, row.field_name or "whole plan"]
    return f"{', '.join(filter(None, names))}: {row.rate_text} at {row.criteria_text}"


def _scope(row: Measurement) -> str:
    is_portal = selectors.history(row)[0].comparison_id
    return " This applies to all four rates of its portal comparison." if is_portal else ""


def _link(row: Measurement) -> tuple[int | None, int | None]:
    """The stamp of a result's forms. Only its link can change, and the services refuse a superseded result."""
    return row.plan_id, row.beam_id


@requires(Can.VIEW)
def measurement_detail(request: Request, pk: int) -> HttpResponse:
    row = _opened(request, pk)
    context = {
        "title": f"Measurement {row.pk}",
        **with_history(row),
        "needs_link": selectors.unlinked().filter(pk=pk).exists(),
    }
    return render(request, "measurements/detail.html", context)


@requires(Can.PHYSICS)
def measurement_add(request: Request, pk: int) -> HttpResponse:
    plan = get_object_or_404(Plan, pk=pk)
    plan = plan.merged_into or plan
    record_opened(request, plan, plan.patient_identifier)

    @transaction.atomic
    @forms.whole_sentences()
    def save(form: forms.EntryForm) -> Plan:
        for name, rate in form.rates.items():
            result = Result(pass_rate=rate, **form.cleaned_data)
            services.add(request.user, result, plan=plan, beam=form.beams[name])
        return plan

    criteria = LimitBook().rates(plan.machine_id).criteria
    initial = {name: partial(getattr, criteria, name) for name in vars(criteria)}  # callables only suggest
    form = forms.EntryForm(plan, initial=initial, **posted(request))
    return form_page(
        request, form, save, title="Enter measured results", lead=f"{plan.patient or 'No patient'}, {plan}"
    )


@requires(Can.PHYSICS)
def measurement_correct(request: Request, pk: int) -> HttpResponse:
    row = _opened(request, pk)

    @forms.whole_sentences()
    def save(form: forms.CorrectionForm) -> Measurement:
        return services.correct(request.user, row, form.cleaned_data["reason"], **form.changes)

    lead = (
        "For a result that was recorded wrongly; the old one is kept. Enter a remeasurement as a new result."
    )
    form = forms.CorrectionForm(row, **posted(request))
    return form_page(request, form, save, title=f"Correct {row}", lead=lead + _scope(row), stamp=_link(row))


@requires(Can.PHYSICS)
def measurement_withdraw(request: Request, pk: int) -> HttpResponse:
    row = _opened(request, pk)
    return reason_page(
        request,
        lambda reason: services.withdraw(request.user, row, reason),
        title=f"Withdraw {row}",
        lead=f"{_about(row)}. It stays on record, and counts for nothing.{_scope(row)}",
        submit="Withdraw",
        stamp=_link(row),
    )


@requires(Can.PHYSICS)
def measurement_link(request: Request, pk: int) -> HttpResponse:
    row = _opened(request, pk)
    if not (
        plans := [row.plan] if row.plan and not row.patient_key else selectors.candidate_plans([row])[pk]
    ):
        messages.warning(request, "No plan has this patient ID. Wait for the plan, or correct the ID.")
        return redirect(row)
    return form_page(
        request,
        forms.LinkForm(row, plans, **posted(request)),
        lambda form: relinking.link(request.user, row, *form.targets[form.cleaned_data["target"]]),
        title=f"Link {row}",
        lead=_about(row),
        submit="Link",
        stamp=_link(row),
    )
