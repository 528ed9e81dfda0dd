from typing import Any

from django.http import HttpResponse

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.measurements.selectors import current
from apps.predictions import dataset, services
from apps.predictions.forms import TrainingForm
from apps.registry.models import Task
from apps.registry.views import run_list
from ml_engine.gpr.split import MIN_PATIENTS


def _available() -> dict[str, Any]:
    rows = dataset.available()
    unusable = current().count() - sum(row["results"] for row in rows)
    return {"available": rows, "unusable": unusable, "min_patients": MIN_PATIENTS}


@requires(Can.VIEW)
def training_list(request: Request) -> HttpResponse:
    return run_list(
        request, Task.GPR, title="Training", template="predictions/training_list.html", **_available()
    )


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
