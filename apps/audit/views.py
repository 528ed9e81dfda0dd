import json

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.audit import chain, selectors
from apps.audit.filtersets import EntryFilter
from apps.audit.tables import EntryTable
from apps.core.access import Can, Request, requires
from apps.core.lists import list_page


@requires(Can.AUDIT)
def entry_list(request: Request) -> HttpResponse:
    rows = selectors.entries()
    template = "audit/list.html"
    return list_page(
        request, rows, EntryTable, EntryFilter, title="Audit trail", template=template, head=chain.head()
    )


@requires(Can.AUDIT)
def entry_detail(request: Request, pk: int) -> HttpResponse:
    entry = get_object_or_404(selectors.entries(), pk=pk)
    details = json.dumps(entry.details, indent=2, ensure_ascii=False) if entry.details else ""
    return render(request, "audit/entry.html", {"title": "Audit entry", "entry": entry, "details": details})


@requires(Can.AUDIT)
@require_POST
def verify(request: Request) -> HttpResponse:
    trail = chain.verify()
    if trail.problem:
        messages.error(request, f"The audit trail is broken: {trail.problem}.")
    else:
        messages.success(request, f"All {trail.links:,} links match their hashes.")
    return redirect("audit:list")
