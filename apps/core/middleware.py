from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import redirect
from django.urls import is_valid_path
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRefresh

from apps.core.access import is_public, needed_for

# Plotly sets inline styles and draws heat maps as data: images. No script is inline.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
NOT_DONE = "Your session had ended, so nothing was saved or signed. Please do it again."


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


def _page_above(path: str) -> str:
    """The nearest address above this one: for a button's, the page that the button is on."""
    above = (f"{parent}/" for parent in PurePosixPath(path).parents[:-1])
    return next((address for address in above if is_valid_path(address)), "/")


class AccessMiddleware(MiddlewareMixin):
    """Sends visitors to the login page, and refuses users who lack the ability that a view requires."""

    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_: Any) -> HttpResponse | None:
        if is_public(view):
            return None
        if not request.user.is_authenticated:
            if "HX-Request" in request.headers:
                return HttpResponseClientRefresh()  # or the login page would land inside a card
            if request.method == "POST":
                request.session["lost_a_form"] = True
            return redirect_to_login(request.get_full_path())
        # Said after the login, or typing a password there could pass for having signed.
        if "HX-Request" not in request.headers and request.session.pop("lost_a_form", False):
            messages.error(request, NOT_DONE)
        if needed_for(view) not in request.user.abilities:
            raise PermissionDenied
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        """Send a GET of a POST-only address to the page above it. A login or a bookmark can lead there."""
        is_page = request.resolver_match and needed_for(request.resolver_match.func)
        if is_page and request.method == "GET" and response.status_code == 405:
            return redirect(_page_above(request.path))
        return response
