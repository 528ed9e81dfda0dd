from collections import Counter
from functools import partial

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.machine_qa import selectors
from apps.machine_qa.forms import ChangeForm, CorrectionForm, ReadingForm, SheetForm
from apps.machine_qa.models import Result, Sheet
from apps.machine_qa.services import readings
from apps.machine_qa.views.results import about, stored, too_late
from ml_engine.errors import InputError


@requires(Can.PHYSICS)
def add(request: Request) -> HttpResponse:
    def save(form: ReadingForm) -> Result:
        result, is_new = readings.add(request.user, form.reading())
        if not is_new:
            messages.info(request, "That reading was stored already.")
        return result

    suggested = {name: partial(request.GET.get, name) for name in ("machine", "kind", "energy")}
    return form_page(
        request, ReadingForm(**posted(request), initial=suggested), save, title="Enter a reading"
    )


@requires(Can.PHYSICS)
def correct(request: Request, pk: int) -> HttpResponse:
    if not (old := stored(pk)).counts:
        return too_late(request, old)
    return form_page(
        request,
        CorrectionForm(request, old),
        lambda form: readings.correct(request.user, old, form.reading(old), **form.signed),
        title=f"Correct {old}",
        lead=f"{about(old)} The old entry stays visible, and the new one is judged afresh.",
    )


@requires(Can.PHYSICS)
def import_sheet(request: Request) -> HttpResponse:
    def save(form: SheetForm) -> Sheet | str:
        from apps.machine_qa.sheets import read_sheet

        name, data = form.cleaned_data.pop("file")
        try:
            found = read_sheet(data, **form.cleaned_data)
        except InputError as error:
            raise InputError(f"Nothing was imported: {error}.") from error
        new = readings.import_sheet(request.user, name, data, found)
        counts = [
            f"{count:,} {status.lower()}" for status, count in Counter(one.status for one in new).items()
        ]
        counts += [f"{known:,} stored already"] if (known := len(found) - len(new)) else []
        say = messages.warning if any(one.is_failed for one in new) else messages.info
        say(request, f"Readings in the sheet: {', '.join(counts)}.")
        return (new and new[0].sheet) or reverse("machine_qa:results")

    return form_page(
        request,
        SheetForm(**posted(request)),
        save,
        title="Import readings",
        submit="Import",
        template="machine_qa/import.html",
        sheets=Sheet.objects.select_related("by").order_by("-pk")[:10],
    )


@requires(Can.PHYSICS)
def undo_sheet(request: Request, pk: int) -> HttpResponse:
    sheet = get_object_or_404(Sheet, pk=pk)
    brought = list(selectors.for_lists(selectors.results().filter(sheet=sheet)))
    return form_page(
        request,
        ChangeForm(request, brought),
        lambda form: readings.undo_sheet(request.user, sheet, **form.signed),
        title=f"Undo the import of {sheet.name}",
        lead=f"Its {len(brought):,} reading(s) will be withdrawn, and stay visible. You can then import it again.",
        submit="Undo the import",
    )
