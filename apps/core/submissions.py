"""A form that is sent twice is done once, and forms that change the same thing take turns."""

import hashlib
import json
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.contrib import messages
from django.contrib.messages.storage.base import Message
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.core.db import holding
from apps.core.models import Submission
from apps.core.stamps import STAMP

REMEMBERED_FOR = timedelta(hours=1)


def submission_key(request: HttpRequest, purpose: str = "answer") -> str | None:
    """A secret that is the same whenever one page sends the same values, or None if no page sent them.

    Django masks the CSRF token afresh for each page that it shows, so the token tells pages apart.
    """
    if request.method != "POST" or settings.CSRF_COOKIE_NAME not in request.COOKIES:
        return None
    if len(request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
        return None
    content = hashlib.sha256(json.dumps([request.get_full_path(), list(request.POST.lists())]).encode())
    for name, files in request.FILES.lists():
        for file in files:
            content.update(json.dumps([name, file.name, file.size]).encode())
            for chunk in file.chunks():
                content.update(chunk)
            file.seek(0)
    return salted_hmac(f"submission {purpose}", content.digest(), algorithm="sha256").hexdigest()


class SubmissionMiddleware:
    """Answers a repeat with the first submission's redirect and messages, and does not call the view.

    A view that answers with a page has refused the form, so it may be tried again.
    This must come before all that reads the session, which the first submission may still be changing.
    """

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if not (key := submission_key(request)):
            return self.get_response(request)
        # The view reads the stored values that a stamp is checked against, so the turn must begin before it.
        with holding(f"form {request.path if STAMP in request.POST else key}"):
            oldest = timezone.now() - REMEMBERED_FOR
            if first := Submission.objects.filter(key=key, answered_at__gte=oldest).first():
                return _answer_again(request, first)
            response = self.get_response(request)
            if isinstance(response, HttpResponseRedirect) and request.user.is_authenticated:
                Submission.objects.filter(answered_at__lt=oldest).delete()
                _remember(request, key, response)
            return response


def _unread(request: HttpRequest) -> list[Message]:
    storage = messages.get_messages(request)
    unread = list(storage)
    storage.used = False  # type: ignore[union-attr]
    return unread


def _remember(request: HttpRequest, key: str, response: HttpResponseRedirect) -> None:
    if request.session.modified:
        request.session.save()  # now, since a repeat may be waiting to read it
    # Only a form that holds a password starts a session, so only who knows that can be handed it again.
    is_new_session = request.session.session_key != request.COOKIES.get(settings.SESSION_COOKIE_NAME)
    answer = {
        "location": response.url,
        "messages": json.dumps([[message.level, str(message)] for message in _unread(request)]),
        "session_key": request.session.session_key if is_new_session else "",
        "answered_at": timezone.now(),
    }
    Submission.objects.update_or_create(key=key, defaults=answer)


def _answer_again(request: HttpRequest, first: Submission) -> HttpResponse:
    if first.session_key and first.session_key != request.session.session_key:
        # Logging in and changing a password start a new session, and the browser dropped the answer that said so.
        request.session = type(request.session)(first.session_key)
        request.session.modified = True
    if request.user.is_authenticated:
        unread = _unread(request)
        for level, text in json.loads(first.messages):
            if Message(level, text) not in unread:
                messages.add_message(request, level, text)
    return HttpResponseRedirect(first.location)
