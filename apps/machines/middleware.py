from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from apps.machines.selectors import clinic


class ClinicTimeMiddleware:
    """Makes the clinic's time zone the active one for each request."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":  # it must answer when the database does not
            return self.get_response(request)
        request.clinic = found = clinic()  # type: ignore[attr-defined]  # reports carry its name
        with timezone.override(found.zone):
            return self.get_response(request)
