from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, reason_page
from apps.core.lists import list_page
from apps.incidents import charts, selectors, services
from apps.incidents.dossier import Dossier
from apps.incidents.filtersets import IncidentFilter
from apps.incidents.forms import CloseForm, ReportForm
from apps.incidents.models import OF_TESTS, OPEN_STATES, Entry, Incident
from apps.incidents.tables import IncidentTable
from apps.machines.forms import ServiceForm
from apps.machines.models import Machine, ServiceEvent
from apps.machines.services import record_service

USUAL_SERVICE = {
    "leaf": ServiceEvent.Kind.MLC,
    "leaves": ServiceEvent.Kind.MLC,
    "bank": ServiceEvent.Kind.MLC,
    "output": ServiceEvent.Kind.OUTPUT,
}


def _incident(pk: int) -> Incident:
    return get_object_or_404(selectors.incidents(), pk=pk)


@transaction.atomic
def opened(request: Request, pk: int) -> Dossier:
    """An incident's dossier. Showing it goes on the trail of each patient in it."""
    dossier = Dossier(_incident(pk))
    record_opened(request, dossier.incident, *sorted(dossier.patients))
    return dossier


def _context(dossier: Dossier) -> dict[str, Any]:
    return {"incident": dossier.incident, "dossier": dossier, "chart": charts.course(dossier)}


@requires(Can.VIEW)
def incident_list(request: Request) -> HttpResponse:
    rows = selectors.incidents().alias(is_running=Q(state__in=OPEN_STATES)).order_by("-is_running", "-pk")
    return list_page(
        request,
        rows,
        IncidentTable,
        IncidentFilter,
        title="Incidents",
        template="incidents/list.html",
        lead="One for each faulty part of a linac. While one is open, no model clears a plan on that linac.",
        machines=Machine.objects.filter(in_service=True),
    )


@requires(Can.VIEW)
def incident_page(request: Request, pk: int) -> HttpResponse:
    return render(request, "incidents/detail.html", {"title": "Incident", **_context(opened(request, pk))})


@requires(Can.VIEW)
def incident_pdf(request: Request, pk: int) -> HttpResponse:
    from apps.incidents.reports import incident_pdf

    return incident_pdf(request, opened(request, pk))


@requires(Can.PHYSICS)
def report(request: Request, pk: int) -> HttpResponse:
    machine = get_object_or_404(Machine, pk=pk)

    def save(form: ReportForm) -> Incident:
        part, text = form.cleaned_data["part"], form.cleaned_data["text"]
        return services.report(request.user, machine, part, part.name(form.pairs), form.seen_at, text)

    return form_page(
        request,
        ReportForm(machine, **posted(request)),
        save,
        title=f"Report a fault of {machine}",
        lead="For a fault that logs cannot show. No model will clear a plan on this linac until its return is signed.",
        submit="Report",
    )


@requires(Can.PHYSICS)
def note(request: Request, pk: int) -> HttpResponse:
    incident = _incident(pk)
    return reason_page(
        request,
        lambda text: services.add_note(request.user, incident, text),
        then=incident,
        label="Note",
        title=f"Add a note to {incident}",
        lead=incident.title,
    )


@requires(Can.OPERATE)
def service(request: Request, pk: int) -> HttpResponse:
    incident = _incident(pk)

    def save(form: ServiceForm) -> Incident:
        record_service(request.user, incident.machine, **form.cleaned_data)
        return incident

    kind = USUAL_SERVICE.get(incident.part.removeprefix(OF_TESTS).partition(":")[0], ServiceEvent.Kind.OTHER)
    form = ServiceForm(**posted(request), initial={"day": timezone.localdate, "kind": lambda: kind})
    return form_page(
        request, form, save, title=f"Record a service of {incident.machine}", lead=incident.title
    )


def _closing_page(request: Request, pk: int, kind: Entry.Kind, label: str, **page: Any) -> HttpResponse:
    dossier = opened(request, pk)
    if not dossier.incident.is_open:
        messages.warning(request, "Nothing was signed, because this incident is no longer open.")
        return redirect(dossier.incident)
    if refusal := dossier.refusal(kind):
        messages.warning(request, refusal)
        return redirect(dossier.incident)

    def save(form: CloseForm) -> Incident:
        text, seen = form.cleaned_data["text"], form.cleaned_data["evidence"]
        services.close(request.user, dossier.incident, kind, text, seen=seen)
        return dossier.incident

    form = CloseForm(request, dossier.evidence)
    form.fields["text"].label = label
    return form_page(request, form, save, template="incidents/close.html", **page, **_context(dossier))


@requires(Can.PHYSICS)
def return_to_use(request: Request, pk: int) -> HttpResponse:
    return _closing_page(
        request,
        pk,
        Entry.Kind.RETURN,
        "What was done, and which checks show that the linac is fit for use",
        title="Sign the return to use",
        submit="Sign the return to use",
        is_return=True,
    )


@requires(Can.PHYSICS)
def mistake(request: Request, pk: int) -> HttpResponse:
    label = "Why the linac had no such fault"
    return _closing_page(request, pk, Entry.Kind.MISTAKE, label, title="Close as a mistake", submit="Sign")


@requires(Can.PHYSICS)
def withdraw(request: Request, pk: int) -> HttpResponse:
    entry = get_object_or_404(Entry.objects.select_related("incident__machine", "by"), pk=pk)
    return reason_page(
        request,
        lambda reason: services.withdraw(request.user, entry, reason),
        then=entry.incident,
        label="Reason for the withdrawal",
        title=f"Withdraw an entry of {entry.incident}",
        lead=f"{entry.get_kind_display()}, by {entry.by}: “{entry.text}” The entry stays visible.",
        submit="Withdraw",
    )
