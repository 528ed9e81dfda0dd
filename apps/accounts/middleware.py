import time

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout
from django.http import HttpRequest
from django.utils.deprecation import MiddlewareMixin

SAVE_EVERY_S = 30


class IdleTimeoutMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> None:
        if not request.user.is_authenticated:
            return
        now_s = time.time()
        idle_s = now_s - request.session.setdefault("active_at_s", now_s)
        is_polling = request.method == "GET" and "HX-Request" in request.headers  # not a sign of a person
        if idle_s > settings.IDLE_TIMEOUT_S:
            logout(request)
            messages.info(request, "You were logged out after a time without activity.")
        elif idle_s > SAVE_EVERY_S and not is_polling:
            request.session["active_at_s"] = now_s
