from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRefresh

from apps.core.access import is_public, needed_for

# Plotly sets inline styles and draws heat maps as data: images. No script is inline.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


class SafetyMiddleware(MiddlewareMixin):
    """Refuses what cannot be stored, and keeps pages to this host and out of caches."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        length = request.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) > settings.MAX_REQUEST_BYTES:
            return HttpResponse(f"Send at most {settings.MAX_REQUEST_BYTES >> 30} GB at a time.", status=413)
        if "\0" in request.path:
            return HttpResponseBadRequest("The address holds a NUL character.")
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response.setdefault("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        response.setdefault("Cache-Control", "no-store")
        return response


class AccessMiddleware(MiddlewareMixin):
    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_: Any) -> HttpResponse | None:
        if is_public(view):
            return None
        if not request.user.is_authenticated:
            if "HX-Request" in request.headers:
                return HttpResponseClientRefresh()  # or the login page would land inside a card
            return redirect_to_login(request.get_full_path())
        if needed_for(view) not in request.user.abilities:
            raise PermissionDenied
        return None
