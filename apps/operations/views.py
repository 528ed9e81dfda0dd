from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError, InterfaceError
from django.http import HttpRequest, JsonResponse

from apps.jobs.selectors import served_queues


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    try:
        queues = sorted(served_queues())
    except (DatabaseError, InterfaceError):
        return JsonResponse({"status": "down"}, status=503)
    return JsonResponse({"status": "ok", "served_queues": queues})
