"""The API, put together."""

from typing import Any

from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest, HttpResponse
from django.http.multipartparser import MultiPartParserError
from ninja import NinjaAPI
from ninja.errors import AuthenticationError
from ninja.openapi.schema import OpenAPISchema
from ninja.throttling import AuthRateThrottle

from apps.api.auth import Needs
from apps.api.routes import (
    beams,
    clinic,
    doses,
    fields,
    incidents,
    intake,
    machine_tests,
    plans,
    point_doses,
    policy,
    predictions,
    reports,
    results,
)
from apps.core.access import Can
from ml_engine.errors import InputError

REQUESTS_A_MINUTE = 3000
DESCRIPTION = """\
Send a token from the API tokens page as `Authorization: Bearer TOKEN`; while you are logged in, reading needs none.
A list answers with `items` and `next`: follow `next` until it is null. Decisions are signed on the pages only."""


class Api(NinjaAPI):
    def get_openapi_operation_id(self, operation: Any) -> str:
        return operation.view_func.__name__


api = Api(
    title="QA platform API",
    version="1",
    description=DESCRIPTION,
    urls_namespace="api",
    openapi_url=None,  # served below, behind a login or a token
    auth=Needs(None),
    throttle=AuthRateThrottle(f"{REQUESTS_A_MINUTE}/m"),
)
for module in (
    plans,
    policy,
    fields,
    doses,
    predictions,
    results,
    point_doses,
    machine_tests,
    incidents,
    intake,
    reports,
    beams,
    clinic,
):
    api.add_router("", module.router)


def _answer(kind: type[Exception], status: int, words: str = "", **headers: str) -> None:
    def handle(request: HttpRequest, error: Any) -> HttpResponse:
        response = api.create_response(request, {"detail": words or str(error)}, status=status)
        for name, value in headers.items():
            response[name] = value
        return response

    api.add_exception_handler(kind, handle)


_answer(InputError, 422)
_answer(AuthenticationError, 401, **{"WWW-Authenticate": "Bearer"})
_answer(MultiPartParserError, 400, "The multipart body cannot be read.")
for _kind in (RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent):
    _answer(_kind, 413, "The request is too large, or holds too many files.")


@api.get("/openapi.json", auth=Needs(Can.OWN_ACCOUNT), include_in_schema=False, url_name="openapi")
def openapi(request: HttpRequest) -> OpenAPISchema:
    return api.get_openapi_schema()
