from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.alerts import selectors, services
from apps.alerts.filtersets import MailFilter
from apps.alerts.forms import MailServerForm
from apps.alerts.models import Mail, MailServer
from apps.alerts.tables import MailTable
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.jobs.selectors import is_paused
from apps.machines.selectors import clinic

HELD_SHOWN = 50


@requires(Can.VIEW)
def outbox(request: Request) -> HttpResponse:
    server, held = selectors.server(), list(selectors.held()[:HELD_SHOWN])
    return list_page(
        request,
        Mail.objects.defer("body"),
        MailTable,
        MailFilter,
        title="Mail",
        template="alerts/list.html",
        lead="The morning digest, and alerts for action-level findings, failed runs and silent linacs.",
        server=server,
        why_off=selectors.why_off(),
        recipients=server and selectors.recipients(server),
        digest_at=clinic().digest_at,
        waiting=selectors.waiting().count(),
        held=held,
        held_count=selectors.held().count(),
        hold=selectors.hold_on(held[0]) if held else None,
        is_paused=is_paused(),
    )


@requires(Can.VIEW)
def mail_detail(request: Request, pk: int) -> HttpResponse:
    return render(request, "alerts/mail.html", {"title": "Mail", "mail": get_object_or_404(Mail, pk=pk)})


@requires(Can.CONFIGURE)
def server_edit(request: Request) -> HttpResponse:
    def save(form: MailServerForm) -> MailServer:
        services.save_server(request.user, form.instance)
        return form.instance

    server = MailServer.objects.first() or MailServer(site=request.build_absolute_uri("/"))
    return form_page(request, MailServerForm(**posted(request), instance=server), save, title="Mail server")


@requires(Can.CONFIGURE)
@require_POST
def send_test(request: Request) -> HttpResponse:
    with showing_errors(request):
        mail = services.send_test(request.user)
        if mail.reached:
            messages.success(request, f"The server took the test mail for {', '.join(mail.reached)}.")
        if mail.problem:
            messages.error(request, mail.problem)
    return redirect("alerts:list")


@requires(Can.OPERATE)
@require_POST
def retry(request: Request) -> HttpResponse:
    with showing_errors(request):
        services.retry_now()
        messages.info(request, "The unsent mail is being tried again.")
    return redirect("alerts:list")


@requires(Can.CONFIGURE)
@require_POST
def give_up(request: Request, pk: int) -> HttpResponse:
    mail = get_object_or_404(Mail, pk=pk)
    with showing_errors(request):
        services.give_up(request.user, mail)
    return redirect(mail)
