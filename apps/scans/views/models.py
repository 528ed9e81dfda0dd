"""Detectors and their models."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from apps.audit.selectors import signatures_of
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.core.lists import export_if_asked, page_of
from apps.jobs.models import Job
from apps.registry.models import ModelVersion, Status, Task
from apps.registry.selectors import evidence_of
from apps.registry.services import NEXT
from apps.scans import forms, selectors, services, training, validation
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

    form = forms.DetectorForm(
        **posted(request), instance=None if pk is None else get_object_or_404(Detector, pk=pk)
    )
    lead = "One with the name of a built-in detector takes its place."
    return form_page(request, form, save, title="Change a detector" if pk else "Add a detector", lead=lead)


@requires(Can.PHYSICS)
def train(request: Request) -> HttpResponse:
    def save(form: forms.TrainForm) -> str:
        training.start(request.user, **form.cleaned_data)
        return request.path

    return form_page(
        request,
        forms.TrainForm(**posted(request)),
        save,
        title="Train a deconvolution model",
        lead="It takes pairs at three field sizes or more. The model is not used until it is commissioned.",
        submit="Train",
        template="scans/train.html",
        jobs=Job.objects.filter(kind="scans.train")[:10],
    )


def _validation_context(version: ModelVersion) -> dict[str, object]:
    return {
        "version": version,
        "objection": training.objection(version),
        "facts": validation.facts(version),
        "tables": validation.tables(version),
        "signatures": signatures_of(version),
    }


@requires(Can.VIEW)
def model_validation(request: Request, pk: int) -> HttpResponse:
    version = get_object_or_404(ModelVersion, pk=pk, task=Task.DECONVOLUTION)
    context = _validation_context(version) | {"title": f"Validation of {version}"}
    if not context["objection"] and Status.COMMISSIONED in NEXT[version.status]:
        context["form"] = forms.CommissionForm(request, evidence_of(version))
    return render(request, "scans/validation.html", context)


@requires(Can.PHYSICS)
def model_commission(request: Request, pk: int) -> HttpResponse:
    version = get_object_or_404(ModelVersion, pk=pk, task=Task.DECONVOLUTION)

    def save(form: forms.CommissionForm) -> str:
        said = form.cleaned_data
        training.commission(request.user, version, said["machines"], said["reason"], seen=said["evidence"])
        return reverse("scans:validation", args=[pk])

    return form_page(
        request,
        forms.CommissionForm(request, evidence_of(version)),
        save,
        title=f"Validation of {version}",
        submit="Sign",
        template="scans/validation.html",
        **_validation_context(version),
    )


@requires(Can.VIEW)
def model_report(request: Request, pk: int) -> HttpResponse:
    from apps.scans import reports

    return reports.validation_report(request, get_object_or_404(ModelVersion, pk=pk, task=Task.DECONVOLUTION))
