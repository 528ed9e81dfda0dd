from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, reason_page, showing_errors
from apps.core.lists import list_page
from apps.files import services as files
from apps.machine_qa import charts, failures, selectors
from apps.machine_qa.beside_logs import beside_logs
from apps.machine_qa.filtersets import ResultFilter
from apps.machine_qa.forms import ChangeForm, MoveForm, SignForm
from apps.machine_qa.models import Entry, Result, Sheet, Verdict
from apps.machine_qa.services import performance_checks, results
from apps.machine_qa.tables import ResultTable
from ml_engine.errors import InputError
from ml_engine.machine_tests.results import PicketFence


def stored(pk: int) -> Result:
    return get_object_or_404(Result.objects.select_related("machine"), pk=pk)


def about(result: Result) -> str:
    return f"{result.machine}, {result.name}, {result.when}: {result.summary}"


def too_late(request: Request, result: Result) -> HttpResponse:
    messages.warning(request, results.ENDED)
    return redirect(selectors.versions(result).latest("pk"))


@requires(Can.VIEW)
def result_list(request: Request) -> HttpResponse:
    sheet = request.GET.get("sheet", "")
    return list_page(
        request,
        selectors.for_lists(Result.objects.all()),
        ResultTable,
        ResultFilter,
        title="Results of machine tests",
        template="machine_qa/results.html",
        sheet=Sheet.objects.filter(pk=sheet[:18]).first() if sheet.isdecimal() else None,
    )


def _of_fence(result: Result) -> dict[str, Any]:
    if not isinstance(fence := result.measured, PicketFence):
        return {}
    found = beside_logs(result, fence)
    return {"beside": found, "banks": charts.banks(found, result.figures[0].limit or 0)}


@requires(Can.VIEW)
def result_page(request: Request, pk: int) -> HttpResponse:
    result = stored(pk)
    if request.method == "POST" and Can.PHYSICS not in request.user.abilities:
        raise PermissionDenied

    def save(form: SignForm) -> Result:
        results.sign_results(
            request.user, [result], form.cleaned_data["text"], seen=form.cleaned_data["evidence"]
        )
        return result

    form = SignForm(request, selectors.fingerprint([result]))
    if result.verdict != Verdict.PASSED:
        form.fields["text"].label, form.fields["text"].required = "What was done about it", True
    versions = list(selectors.for_lists(selectors.versions(result)).select_related("recorded_by"))
    entries = Entry.objects.filter(result__in=versions).select_related("by", "signature__entry")
    events = [*((one.recorded_at, one, None) for one in versions), *((one.at, None, one) for one in entries)]
    signed = [one.signature for one in entries if one.result_id == pk and one.kind == Entry.Kind.SIGNED]
    return form_page(
        request,
        form,
        save,
        title=f"{result.name} on {result.machine}",
        template="machine_qa/result.html",
        result=result,
        latest=versions[-1],
        events=sorted(events, key=lambda event: event[0]),
        signatures=signed[-1:] if result.is_signed else [],
        images=result.images.order_by("taken_at", "pk"),
        sighting=failures.sighting_of(result) if result.counts else None,
        answered=failures.waiting_for_signature(result) if result.counts else [],
        **_of_fence(result),
    )


@requires(Can.VIEW)
def picture(request: Request, pk: int) -> HttpResponse:
    try:
        return HttpResponse(files.read(stored(pk).picture_id or ""), content_type="image/webp")
    except InputError as error:
        raise Http404 from error


@requires(Can.VIEW)
def original(request: Request, pk: int) -> HttpResponse:
    result = stored(pk)
    if not (sha256 := result.sheet.original_id if result.sheet else result.original_id):
        raise Http404
    with showing_errors(request):
        return download(files.read(sha256), result.sheet.name if result.sheet else "Results.csv")
    return redirect(result)


@requires(Can.PHYSICS)
def withdraw(request: Request, pk: int) -> HttpResponse:
    if not (result := stored(pk)).counts:
        return too_late(request, result)
    return form_page(
        request,
        ChangeForm(request, [result]),
        lambda form: results.withdraw(request.user, result, **form.signed),
        title=f"Withdraw {result}",
        lead=f"{about(result)} It stays visible, and counts for nothing.",
        submit="Withdraw",
    )


@requires(Can.PHYSICS)
def unsign(request: Request, pk: int) -> HttpResponse:
    result = stored(pk)
    return reason_page(
        request,
        lambda reason: results.withdraw_signature(request.user, result, reason),
        title=f"Withdraw the signature of {result}",
        lead=about(result),
        submit="Withdraw the signature",
    )


@requires(Can.PHYSICS)
def move(request: Request, pk: int) -> HttpResponse:
    if not (result := selectors.versions(stored(pk)).latest("pk")).performance_check:
        raise Http404
    parts = performance_checks.parts_of(result)
    return form_page(
        request,
        MoveForm(request, [one for one in parts if one.counts], initial={"machine": result.machine_id}),
        lambda form: performance_checks.move(
            request.user, result, form.cleaned_data["machine"], **form.signed
        ),
        title="File a Machine Performance Check under its linac",
        lead=f"This is for the whole check of {result.when}: {', '.join(one.name for one in parts)}.",
    )
