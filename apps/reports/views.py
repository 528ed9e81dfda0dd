from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, reason_page, showing_errors
from apps.core.lists import PAGE_ROWS
from apps.files import services as files
from apps.reports import services
from apps.reports.columns import COLUMNS
from apps.reports.forms import PackForm
from apps.reports.models import Export


@requires(Can.AUDIT)
def index(request: Request) -> HttpResponse:
    exports = Paginator(Export.objects.select_related("job", "requested_by"), PAGE_ROWS)
    page = exports.get_page(request.GET.get("page"))
    rows = [(export, Export.NEEDS[export.kind] in request.user.abilities) for export in page]
    context = {"title": "Audit pack and research table", "page": page, "rows": rows}
    return render(request, "reports/index.html", context)


@requires(Can.AUDIT)
def pack_request(request: Request) -> HttpResponse:
    def save(form: PackForm) -> str:
        services.request_pack(request.user, **form.cleaned_data)
        return reverse("reports:index")

    return form_page(
        request,
        PackForm(**posted(request)),
        save,
        title="Make an audit pack",
        lead="Both days are included. The pack names patients by their IDs.",
        submit="Make the pack",
    )


@requires(Can.PHYSICS)
def research_request(request: Request) -> HttpResponse:
    return reason_page(
        request,
        lambda purpose: services.request_research_table(request.user, purpose),
        then=reverse("reports:index"),
        label="What it is for",
        title="Make a research table",
        lead="It holds no patient IDs, labels, UIDs, free text or exact dates. Your answer goes on the audit trail.",
        submit="Make the table",
        template="reports/research.html",
        columns=COLUMNS,
    )


@requires(Can.AUDIT)
def export_download(request: Request, pk: int, name: str) -> HttpResponse:
    export = get_object_or_404(Export, pk=pk)
    if Export.NEEDS[export.kind] not in request.user.abilities:
        raise PermissionDenied
    if name not in export.files:
        raise Http404
    with showing_errors(request):
        return download(files.read(export.files[name]), name)
    return redirect("reports:index")
