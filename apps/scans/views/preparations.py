from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.scans import forms, selectors
from apps.scans.choosing import ScanChoice
from apps.scans.models import Preparation, Scan, ScanSet, Step
from apps.scans.services import preparations

LISTED_SCANS = 100


@requires(Can.PHYSICS)
def prepare(request: Request, pk: int) -> HttpResponse:
    """Prepare the scans that the address's filter chooses."""
    scan_set = get_object_or_404(selectors.scan_sets(), pk=pk)
    choice = ScanChoice(selectors.prepared_scans(scan_set), request.GET)
    rows = choice.chosen()

    def save(form: forms.PrepareForm) -> Scan | str:
        said = form.cleaned_data
        done = preparations.prepare(
            request.user, scan_set, [row.pk for row in rows], said["kind"], form.amount_mm, said["reason"]
        )
        messages.success(request, f"{done.summary}.")
        for sentence in done.left_out:
            messages.warning(request, sentence)
        return rows[0] if "scan" in choice.query else reverse("scans:detail", args=[pk], query=choice.query)

    suggested = request.GET.get("do")
    return form_page(
        request,
        forms.PrepareForm(**posted(request), initial={"kind": lambda: suggested}),
        save,
        title=f"Prepare {rows[0] if len(rows) == 1 else f'{len(rows)} scans'}",
        submit="Prepare",
        template="scans/prepare.html",
        stamp=[(row.pk, row.done) for row in rows],
        scan_set=scan_set,
        rows=rows[:LISTED_SCANS],
        more=max(len(rows) - LISTED_SCANS, 0),
    )


@requires(Can.PHYSICS)
def undo_preparation(request: Request, pk: int, preparation_pk: int) -> HttpResponse:
    scan_set = get_object_or_404(selectors.scan_sets(), pk=pk)
    preparation = get_object_or_404(Preparation, pk=preparation_pk)
    steps = list(selectors.steps_of(scan_set).filter(preparation=preparation, undone_at=None))
    title = f"Undo “{preparation}” on {len({step.scan_id for step in steps})} scan(s)"
    return _undo_page(request, scan_set, steps, title, then=scan_set)


@requires(Can.PHYSICS)
def undo_step(request: Request, pk: int) -> HttpResponse:
    step = get_object_or_404(Step.objects.select_related("preparation", "scan__file__scan_set"), pk=pk)
    scan_set = step.scan.file.scan_set
    row = step.scan.file.scans.filter(current=True, number=step.scan.number).first()
    return _undo_page(request, scan_set, [step], f"Undo “{step}” on {step.scan}", then=row or scan_set)


def _undo_page(
    request: Request, scan_set: ScanSet, steps: list[Step], title: str, then: Scan | ScanSet
) -> HttpResponse:
    def save(form: forms.ReopeningForm) -> Scan | ScanSet:
        preparations.undo(request.user, scan_set, [step.pk for step in steps], form.cleaned_data["reason"])
        return then

    lead = "Whatever else was done to these scans is done again, without this."
    form = forms.ReopeningForm(**posted(request))
    return form_page(request, form, save, title=title, submit="Undo", lead=lead)
