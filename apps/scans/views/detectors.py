"""Detectors and their models."""

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, row_to_edit
from apps.core.lists import export_if_asked, page_of
from apps.registry import selectors as registry
from apps.registry.models import Task
from apps.registry.tables import RunTable
from apps.scans import forms, selectors, services
from apps.scans.models import Detector
from apps.scans.tables import DetectorTable


@requires(Can.VIEW)
def detector_list(request: Request) -> HttpResponse:
    own, may_edit = dict(Detector.objects.values_list("name", "pk")), Can.PHYSICS in request.user.abilities
    rows = [
        vars(entry)
        | {
            "kind": Detector.KINDS[entry.kind],
            "blur_mm": entry.blur_mm if entry.kind == "chamber" else None,
            "aliases": ", ".join(entry.aliases),
            "origin": "Added here" if entry.name in own else "Built in",
            "url": reverse("scans:detector_edit", args=[own[entry.name]])
            if may_edit and entry.name in own
            else None,
        }
        for entry in selectors.catalogue()
    ]
    table = DetectorTable(rows, orderable=False)
    context = {
        "title": "Detectors",
        "lead": "A chamber without a shipped model gets one, trained on simulated scans, when its first scan arrives.",
        "add": ("Add a detector", reverse("scans:detector_add")) if may_edit else None,
    }
    return export_if_asked(request, table, "Detectors") or render(
        request, "core/list.html", context | {"table": page_of(request, table)}
    )


@requires(Can.PHYSICS)
def detector_edit(request: Request, pk: int | None = None) -> HttpResponse:
    def save(form: forms.DetectorForm) -> Detector:
        services.save_detector(request.user, form.instance)
        return form.instance

    form = forms.DetectorForm(**posted(request), instance=row_to_edit(Detector, pk))
    lead = "One with the name of a built-in detector takes its place."
    return form_page(request, form, save, title="Change a detector" if pk else "Add a detector", lead=lead)


@requires(Can.PHYSICS)
def train(request: Request) -> HttpResponse:
    runs = RunTable(registry.runs(Task.DECONVOLUTION))
    return export_if_asked(request, runs, "Training") or form_page(
        request,
        forms.TrainForm(**posted(request)),
        lambda form: services.start_training(request.user, **form.cleaned_data),
        title="Train a deconvolution model",
        lead="It takes pairs at three field sizes or more. The model is not used until it is commissioned.",
        submit="Train",
        template="scans/train.html",
        table=page_of(request, runs),
    )
