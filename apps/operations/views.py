from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_POST
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.operations import services
from apps.operations.forms import ResumeForm
from apps.operations.metrics import exposition
from apps.operations.models import Chore
from apps.operations.selectors import SystemStatus
from apps.operations.tables import ChoreTable
from qaplatform import RELEASE, home


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    """200 while the site can serve pages. With ``?strict``, only while nothing at all is wrong."""
    try:
        health = SystemStatus().public()
    except (OperationalError, InterfaceError):
        return JsonResponse({"status": "down", "problems": ["database"]}, status=503)
    return JsonResponse(health, status=503 if health["problems"] and "strict" in request.GET else 200)


@login_not_required
def metrics(request: HttpRequest) -> HttpResponse:
    has_token = constant_time_compare(
        request.headers.get("Authorization", ""), f"Bearer {home.secret('metrics_token')}"
    )
    if not has_token and not (request.user.is_authenticated and Can.CONFIGURE in request.user.abilities):
        return HttpResponse("Send the metrics token.", status=401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(exposition(SystemStatus()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


@requires(Can.VIEW)
def status(request: Request) -> HttpResponse:
    return list_page(
        request,
        Chore.objects.all(),
        ChoreTable,
        title="Status",
        template="operations/status.html",
        lead=f"Release {RELEASE}",
        status=SystemStatus(),
        backup_at=settings.BACKUP_AT,
        backups_kept=settings.BACKUPS_KEPT,
    )


@requires(Can.OPERATE)
@require_POST
def start(request: Request, kind: Chore.Kind) -> HttpResponse:
    with showing_errors(request):
        return redirect(services.start(kind, request.user))
    return redirect("operations:status")


@requires(Can.CONFIGURE)
def resume(request: Request) -> HttpResponse:
    def save(form: ResumeForm) -> str:
        services.resume(request.user)
        messages.success(request, services.RESUMED)
        return "operations:status"

    return form_page(request, ResumeForm(**posted(request)), save, title="Resume this copy", submit="Resume")
