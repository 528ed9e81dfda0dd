from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.core.lists import list_page
from apps.upgrades import services
from apps.upgrades.checks import CHECKS
from apps.upgrades.forms import CloseForm
from apps.upgrades.models import Rereading
from apps.upgrades.tables import RereadingTable


@requires(Can.VIEW)
def rereading_list(request: Request) -> HttpResponse:
    lead = "An earlier release stored these files, and today's reader reads them differently. Nothing was rewritten."
    return list_page(
        request, Rereading.objects.all(), RereadingTable, title="Files read differently", lead=lead
    )


@requires(Can.PHYSICS)
def rereading_page(request: Request, pk: int) -> HttpResponse:
    row = get_object_or_404(Rereading, pk=pk)
    plans = list(row.plans.select_related("patient"))
    for patient in {plan.patient_identifier for plan in plans}:
        record_opened(request, row, patient)

    def save(form: CloseForm) -> str:
        services.close(request.user, row, form.cleaned_data["reason"])
        return reverse("upgrades:list")

    context = {
        "row": row,
        "plans": plans,
        "remedy": CHECKS[row.kind].remedy,
        "still": services.differences_now(row),
    }
    form = CloseForm(**posted(request))
    return form_page(
        request,
        form,
        save,
        title="A file read differently",
        submit="Close",
        template="upgrades/rereading.html",
        **context,
    )
