from django.contrib import messages
from django.forms import model_to_dict
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, reason_page, row_to_edit
from apps.core.lists import list_page
from apps.machines import selectors, services
from apps.machines.forms import (
    ClinicChangeForm,
    LimitsForm,
    MachineForm,
    ServiceCorrectionForm,
    ServiceForm,
)
from apps.machines.limits import SETTINGS, LimitBook, changes_of, label_of
from apps.machines.models import WEEKDAYS, Machine, ServiceEvent, technique_choices
from apps.machines.tables import MachineTable, ServiceTable
from ml_engine.delivery.technique import TECHNIQUES

STAYS_VISIBLE = (
    "The old entry stays visible. A model that it suspended stays suspended until it is signed again."
)


@requires(Can.VIEW)
def machine_list(request: Request) -> HttpResponse:
    add = ("Add a machine", reverse("machines:add")) if Can.CONFIGURE in request.user.abilities else None
    return list_page(request, Machine.objects.all(), MachineTable, title="Machines", add=add)


@requires(Can.VIEW)
def machine_detail(request: Request, pk: int) -> HttpResponse:
    machine = get_object_or_404(Machine, pk=pk)
    book = LimitBook()
    columns = {key: book.every_value(machine.pk, key, machine.log_format) for key in TECHNIQUES}
    own = {key: book.own_values(pk, key) for key in TECHNIQUES}
    limits = [
        (label_of(name), [(values[name], name in own[key]) for key, values in columns.items()])
        for name in SETTINGS
    ]
    return list_page(
        request,
        machine.service_events.filter(is_withdrawal=False).select_related(
            "recorded_by", "superseded_by__recorded_by", "superseded_by__machine"
        ),
        ServiceTable,
        title=machine.name,
        template="machines/detail.html",
        machine=machine,
        limits=limits,
        history=changes_of(machine.limit_sets.select_related("set_by")),
        techniques=TECHNIQUES,
        working_days=[name for day, name in WEEKDAYS if day in machine.working_days],
    )


@requires(Can.PHYSICS)
def limits_edit(request: Request, pk: int) -> HttpResponse:
    machine, technique = get_object_or_404(Machine, pk=pk), request.GET.get("technique", "")
    if technique and technique not in TECHNIQUES:
        raise Http404
    book = LimitBook()
    own = book.own.pop((pk, technique), {})
    return form_page(
        request,
        LimitsForm(book.every_value(pk, technique, machine.log_format), **posted(request), initial=own),
        lambda form: services.set_limits(
            request.user, machine, technique, form.own_values(), form.cleaned_data["reason"]
        ),
        title=f"Limits of {machine}: {technique_choices().get(technique, 'all techniques')}",
        lead="They apply from now on. Stored results keep the limits they were judged by.",
    )


@requires(Can.CONFIGURE)
def machine_edit(request: Request, pk: int | None = None) -> HttpResponse:
    form = MachineForm(**posted(request), instance=row_to_edit(Machine, pk))
    return form_page(
        request,
        form,
        lambda form: services.save_machine(request.user, form.instance),
        title="Change a machine" if pk else "Add a machine",
    )


@requires(Can.CONFIGURE)
def clinic_edit(request: Request) -> HttpResponse:
    def save(form: ClinicChangeForm) -> str:
        services.save_clinic(request.user, form.instance, form.cleaned_data["zone_reason"])
        messages.success(request, "Saved.")
        return request.path

    return form_page(
        request, ClinicChangeForm(**posted(request), instance=selectors.clinic()), save, title="Clinic"
    )


@requires(Can.OPERATE)
def service_add(request: Request, pk: int) -> HttpResponse:
    machine = get_object_or_404(Machine, pk=pk)
    return form_page(
        request,
        ServiceForm(**posted(request), initial={"day": timezone.localdate}),
        lambda form: services.record_service(request.user, machine, **form.cleaned_data),
        title=f"Record a service of {machine}",
    )


@requires(Can.OPERATE)
def service_correct(request: Request, pk: int) -> HttpResponse:
    event = get_object_or_404(ServiceEvent, pk=pk, is_withdrawal=False)
    return form_page(
        request,
        ServiceCorrectionForm(**posted(request), initial=model_to_dict(event, exclude=["reason"])),
        lambda form: services.correct_service(request.user, event, **form.cleaned_data),
        title=f"Correct the {event}",
        lead=STAYS_VISIBLE,
    )


@requires(Can.OPERATE)
def service_withdraw(request: Request, pk: int) -> HttpResponse:
    event = get_object_or_404(ServiceEvent, pk=pk, is_withdrawal=False)
    return reason_page(
        request,
        lambda reason: services.withdraw_service(request.user, event, reason),
        label="Reason for the withdrawal",
        title=f"Withdraw the {event}",
        lead=STAYS_VISIBLE,
        submit="Withdraw",
    )
