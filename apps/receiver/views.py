from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.audit.services import save_and_record
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, row_to_edit
from apps.core.lists import list_page
from apps.receiver import selectors, services
from apps.receiver.forms import ListenerForm, SenderForm
from apps.receiver.models import Pulse, Sender
from apps.receiver.tables import SenderTable


def _settings_form(request: Request, form: ListenerForm | SenderForm, title: str) -> HttpResponse:
    def save(form: ListenerForm | SenderForm) -> str:
        save_and_record(request.user, form.instance)
        return reverse("receiver:settings")

    return form_page(request, form, save, title=title)


@requires(Can.CONFIGURE)
def overview(request: Request) -> HttpResponse:
    why_off = selectors.why_off()
    return list_page(
        request,
        Sender.objects.all(),
        SenderTable,
        title="DICOM receiver",
        template="receiver/settings.html",
        lead="Takes plans, CT, structure sets, dose and portal images, from the listed senders alone.",
        add=("Add a sender", reverse("receiver:sender_add")),
        listener=selectors.listener(),
        why_off=why_off,
        awaits_sender=why_off == selectors.NO_SENDER,
        problem=selectors.problem(),
        pulse=Pulse.objects.first(),
    )


@requires(Can.CONFIGURE)
def listener_edit(request: Request) -> HttpResponse:
    form = ListenerForm(**posted(request), instance=selectors.listener())
    return _settings_form(request, form, "Change the DICOM receiver")


@requires(Can.CONFIGURE)
@require_POST
def switch(request: Request, on: bool) -> HttpResponse:
    services.switch(request.user, on=on)
    return redirect("receiver:settings")


@requires(Can.CONFIGURE)
def sender_edit(request: Request, pk: int | None = None) -> HttpResponse:
    form = SenderForm(**posted(request), instance=row_to_edit(Sender, pk))
    return _settings_form(request, form, "Change a sender" if pk else "Add a sender")
