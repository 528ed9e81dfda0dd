"""Pages about dose models: fine-tuning, validation and commissioning."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from apps.core import charts
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.dose import selectors, training
from apps.dose.forms import CommissionForm, TrainingForm
from apps.dose.models import Training
from apps.registry.models import ModelVersion, Status, Task
from apps.registry.selectors import versions
from apps.registry.services import NEXT
from ml_engine.voltron.presets import LABELS

RUNS_SHOWN = 50


@requires(Can.VIEW)
def training_list(request: Request) -> HttpResponse:
    context = {
        "title": "Dose models",
        "runs": Training.objects.select_related("job", "base", "version")[:RUNS_SHOWN],
        "versions": versions(Task.DOSE).defer("card"),
        "default": selectors.default_version(),
    }
    return render(request, "dose/training.html", context)


@requires(Can.PHYSICS)
def training_add(request: Request) -> HttpResponse:
    reasons = {
        each: selectors.why_unfit(each) for each in selectors.own_comparisons() if selectors.in_force(each)
    }
    fit = [each for each, reason in reasons.items() if not reason]

    def save(form: TrainingForm) -> Training:
        chosen = form.cleaned_data.pop("examples")
        return training.start(
            request.user, examples=[each for each in fit if each.pk in chosen], **form.cleaned_data
        )

    return form_page(
        request,
        TrainingForm(fit, **posted(request)),
        save,
        title="Fine-tune the dose model",
        lead="On cases that have an RT Plan of fixed coplanar beams and its RT Dose, of at least three patients.",
        submit="Start",
        template="dose/train.html",
        unfit=[(each, reason) for each, reason in reasons.items() if reason],
    )


@requires(Can.VIEW)
def validation(request: Request, pk: int) -> HttpResponse:
    version = get_object_or_404(ModelVersion, pk=pk, task=Task.DOSE)
    evidence, metrics = selectors.validation_of(version), version.card["metrics"]
    traces = [
        {"y": curve, "name": LABELS.get(name), "mode": "lines"}
        for name, curve in metrics.get("losses", {}).items()
    ]
    context = {
        "title": f"Validation of {version}",
        "version": version,
        "evidence": evidence,
        "losses": traces and charts.figure(traces, "Stretch of training", "Training loss", height=260),
        "transition": version.transitions.select_related("signature").last(),
    }
    may_sign = Can.PHYSICS in request.user.abilities and Status.COMMISSIONED in NEXT[version.status]
    if not may_sign or evidence.obstacle:
        return render(request, "dose/validation.html", context)

    def save(form: CommissionForm) -> ModelVersion:
        answers = form.cleaned_data
        training.commission(
            request.user, version, answers["sites"], answers["reason"], seen=answers["evidence"]
        )
        return version

    form = CommissionForm(request, evidence.fingerprint)
    return form_page(request, form, save, template="dose/validation.html", **context)  # type: ignore[arg-type]


@requires(Can.VIEW)
def model_report(request: Request, pk: int) -> HttpResponse:
    from apps.dose.reports import validation_report

    return validation_report(request, get_object_or_404(ModelVersion, pk=pk, task=Task.DOSE))
