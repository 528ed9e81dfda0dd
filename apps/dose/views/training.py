"""Pages about dose models: which are in use, and fine-tuning."""

from django.http import HttpResponse

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.dose import selectors, services
from apps.dose.forms import TrainingForm
from apps.registry.models import Run, Task
from apps.registry.views import run_list
from ml_engine.planning.templates import TEMPLATES


@requires(Can.VIEW)
def training_list(request: Request) -> HttpResponse:
    defaults = {site: selectors.default_version(site) for site in selectors.signed_sites()}
    for key, template in TEMPLATES.items():
        if template.model_site and not selectors.signed_site_of(key):
            defaults[f"{template.label}, by its template"] = selectors.default_version(template=key)
    defaults["Any other"] = selectors.default_version()
    return run_list(
        request,
        Task.DOSE,
        title="Dose models",
        template="dose/training.html",
        defaults=defaults.items(),
    )


@requires(Can.PHYSICS)
def training_add(request: Request) -> HttpResponse:
    reasons = {
        each: selectors.why_not_trainable(each)
        for each in selectors.own_comparisons()
        if selectors.has_current_goals(each)
    }
    fit = [each for each, reason in reasons.items() if not reason]

    def save(form: TrainingForm) -> Run:
        chosen = form.cleaned_data.pop("examples")
        return services.start_training(
            request.user, examples=[each for each in fit if each.pk in chosen], **form.cleaned_data
        )

    return form_page(
        request,
        TrainingForm(fit, **posted(request)),
        save,
        title="Fine-tune the dose model",
        lead="On cases that have an RT Plan and its RT Dose, of at least three patients.",
        submit="Start",
        template="dose/train.html",
        unfit=[(each, reason) for each, reason in reasons.items() if reason],
    )
