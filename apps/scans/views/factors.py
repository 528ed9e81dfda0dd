from functools import partial

from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, reason_page
from apps.files.services import read
from apps.scans import forms, selectors
from apps.scans.models import FactorTable, ScanSet
from apps.scans.services import factors


@requires(Can.PHYSICS)
def add(request: Request, pk: int) -> HttpResponse:
    return _page(request, get_object_or_404(ScanSet, pk=pk), None)


@requires(Can.PHYSICS)
def change(request: Request, pk: int) -> HttpResponse:
    table = get_object_or_404(FactorTable, pk=pk)
    return _page(request, table.scan_set, table)


def _page(request: Request, scan_set: ScanSet, replaces: FactorTable | None) -> HttpResponse:
    def save(form: forms.FactorsForm) -> FactorTable:
        reason = form.cleaned_data["reason"]
        return factors.save_factors(
            request.user, form.table(scan_set), original=form.original, replaces=replaces, reason=reason
        )

    beams = {row.measured.beam for row in selectors.scans_of(scan_set)} - {""}
    form = forms.FactorsForm(beams, replaces, request.GET.get("beam"), **posted(request))
    lead = "Factors are kept relative to the 100 × 100 mm field, where the table has one. X is crossline."
    if not beams:
        lead = "No scan of this set gives its energy. Fill that in first, on the set’s page."
    title = f"{'Change the output factors of' if replaces else 'Add output factors to'} {scan_set}"
    return form_page(request, form, save, title=title, lead=lead)


@requires(Can.PHYSICS)
def withdraw(request: Request, pk: int) -> HttpResponse:
    table = get_object_or_404(FactorTable, pk=pk)
    act = partial(factors.withdraw_factors, request.user, table)
    return reason_page(request, act, then=table, title=f"Withdraw “{table}”", submit="Withdraw")


@requires(Can.VIEW)
def original(request: Request, pk: int) -> HttpResponse:
    table = get_object_or_404(FactorTable, pk=pk, stored__isnull=False)
    return download(read(table.stored_id or ""), table.file_name)
