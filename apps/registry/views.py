from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.text import capfirst
from django.views.decorators.http import require_safe

from apps.audit.selectors import signatures_of
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.core.lists import list_page
from apps.registry import selectors, services, validation
from apps.registry.filtersets import VersionFilter
from apps.registry.forms import CommissionForm, MoveForm
from apps.registry.kinds import KINDS, ModelKind, kind_of
from apps.registry.models import ModelStatus, ModelVersion, Run
from apps.registry.tables import RunTable, VersionTable


def _kind(pk: int) -> ModelKind:
    return kind_of(get_object_or_404(ModelVersion, pk=pk))


@requires(Can.VIEW)
def version_list(request: Request) -> HttpResponse:
    return list_page(request, ModelVersion.objects.defer("card"), VersionTable, VersionFilter, title="Models")


def _validation_page(request: Request, kind: ModelKind) -> HttpResponse:
    version = kind.version

    def save(form: CommissionForm) -> ModelVersion:
        said = form.cleaned_data
        services.commission(request.user, version, form.scope, said["reason"], seen=said["evidence"])
        return version

    return form_page(
        request,
        CommissionForm(request, kind),
        save,
        title=str(version),
        template="registry/detail.html",
        version=version,
        kind=kind,
        status_text=validation.status_text(kind),
        notices=validation.notices(kind),
        facts=validation.facts(kind),
        history=validation.history(kind),
        signatures=signatures_of(version),
        may_sign=ModelStatus.COMMISSIONED in services.next_statuses(version) and not kind.obstacles(),
    )


@requires(Can.VIEW)
@require_safe
def version_detail(request: Request, pk: int) -> HttpResponse:
    return _validation_page(request, _kind(pk))


@requires(Can.PHYSICS)
def version_commission(request: Request, pk: int) -> HttpResponse:
    return _validation_page(request, _kind(pk))


@requires(Can.PHYSICS)
def version_move(request: Request, pk: int) -> HttpResponse:
    kind = _kind(pk)
    version = kind.version

    def save(form: MoveForm) -> ModelVersion:
        services.move(request.user, version, form.cleaned_data["status"], form.cleaned_data["reason"])
        return version

    return form_page(
        request,
        MoveForm(kind, **posted(request)),
        save,
        title=f"Change the status of {version}",
        lead=f"{version.get_status_display()}. {validation.status_text(kind)}",
        stamp=version.status,
    )


@requires(Can.VIEW)
def model_report(request: Request, pk: int) -> HttpResponse:
    from apps.registry.reports import validation_report  # ReportLab and Matplotlib are slow to load

    return validation_report(request, _kind(pk))


def run_list(request: Request, task: str, **page: Any) -> HttpResponse:
    """The list of one task's training runs, for its app to show on a page of its own."""
    return list_page(request, selectors.runs(task), RunTable, **page)


@requires(Can.VIEW)
def run_detail(request: Request, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.objects.select_related("job"), pk=pk)
    context = {"title": capfirst(str(run)), "run": run, "losses": KINDS[run.task].loss_chart(run.curves)}
    return render(
        request, "registry/losses.html" if "HX-Request" in request.headers else "registry/run.html", context
    )
