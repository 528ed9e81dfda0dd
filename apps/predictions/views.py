from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.measurements.selectors import current
from apps.predictions import charts, dataset, in_use, services
from apps.predictions.forms import CommissionForm, TrainingForm
from apps.predictions.models import TrainingRun
from apps.predictions.tables import TrainingTable
from apps.predictions.validation import evidence
from apps.registry.models import ModelVersion, Status, Task
from apps.registry.services import NEXT, move
from ml_engine.gpr.split import MIN_PATIENTS


def _available() -> dict[str, Any]:
    rows = dataset.available()
    unusable = current().count() - sum(row["results"] for row in rows)
    return {"available": rows, "unusable": unusable, "min_patients": MIN_PATIENTS}


@requires(Can.VIEW)
def training_list(request: Request) -> HttpResponse:
    runs = TrainingRun.objects.select_related("job", "version").defer("curves", "version__card")
    template = "predictions/training_list.html"
    return list_page(request, runs, TrainingTable, title="Training", template=template, **_available())


@requires(Can.PHYSICS)
def training_start(request: Request) -> HttpResponse:
    context = _available()
    return form_page(
        request,
        TrainingForm(context["available"], **posted(request)),
        lambda form: services.start_training(request.user, **form.cleaned_data),
        title="Train a passing-rate model",
        submit="Start training",
        template="predictions/training_form.html",
        **context,
    )


@requires(Can.VIEW)
def training(request: Request, pk: int) -> HttpResponse:
    run = get_object_or_404(TrainingRun.objects.select_related("job"), pk=pk)
    template = "predictions/curves.html" if "HX-Request" in request.headers else "predictions/training.html"
    return render(
        request, template, {"title": f"Training run {pk}", "run": run, "losses": charts.losses(run.curves)}
    )


@requires(Can.VIEW)
def validation(request: Request, pk: int) -> HttpResponse:
    version = get_object_or_404(ModelVersion, pk=pk, task=Task.GPR)
    title = f"Validation of {version}"
    if request.method == "POST" and Can.PHYSICS not in request.user.abilities:
        raise PermissionDenied
    if not (promise := in_use.facts(version).promise):
        return render(request, "predictions/starter.html", {"title": title, "version": version})

    def save(form: CommissionForm) -> str:
        data = form.cleaned_data
        scope = {key: data[key] for key in in_use.SCOPE_KEYS}
        services.commission(request.user, version, scope, data["reason"], seen=data["evidence"])
        return request.path

    return form_page(
        request,
        CommissionForm(request, version, promise),
        save,
        title=title,
        template="predictions/validation.html",
        version=version,
        may_shadow=Status.SHADOW in NEXT[version.status],
        may_commission=Status.COMMISSIONED in NEXT[version.status] and not version.simulated,
        **evidence(version),
    )


@requires(Can.VIEW)
def model_report(request: Request, pk: int) -> HttpResponse:
    from apps.predictions.report import validation_report  # ReportLab and Matplotlib are slow to load

    return validation_report(request, get_object_or_404(ModelVersion, pk=pk, task=Task.GPR))


@requires(Can.PHYSICS)
@require_POST
def shadow(request: Request, pk: int) -> HttpResponse:
    version = get_object_or_404(ModelVersion, pk=pk, task=Task.GPR, shipped=False)
    with showing_errors(request):
        move(request.user, version, Status.SHADOW, "To compare its predictions with later results.")
    return redirect("predictions:validation", pk)
