from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted
from apps.core.lists import list_page
from apps.registry import services
from apps.registry.filtersets import VersionFilter
from apps.registry.forms import MoveForm
from apps.registry.models import ModelVersion
from apps.registry.tables import TransitionTable, VersionTable


@requires(Can.VIEW)
def version_list(request: Request) -> HttpResponse:
    return list_page(request, ModelVersion.objects.defer("card"), VersionTable, VersionFilter, title="Models")


@requires(Can.VIEW)
def version_detail(request: Request, pk: int) -> HttpResponse:
    version = get_object_or_404(ModelVersion, pk=pk)
    history = version.transitions.select_related("user", "signature")
    return list_page(
        request,
        history,
        TransitionTable,
        title=str(version),
        template="registry/detail.html",
        version=version,
    )


@requires(Can.PHYSICS)
def version_move(request: Request, pk: int) -> HttpResponse:
    version = get_object_or_404(ModelVersion, pk=pk)

    def save(form: MoveForm) -> ModelVersion:
        services.move(request.user, version, **form.cleaned_data)
        return version

    return form_page(
        request, MoveForm(version, **posted(request)), save, title=f"Change the status of {version}"
    )
