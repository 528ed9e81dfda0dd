"""Cases: their list, upload, set-up and results."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.dose import dial, display, selectors, services
from apps.dose.filtersets import CaseFilter
from apps.dose.forms import GoalsForm, UploadForm
from apps.dose.models import Case, Comparison, DosePrediction
from apps.dose.services import geometries
from apps.dose.tables import CaseTable
from apps.dose.views.shared import opened, read_case, side_by_side
from apps.imaging import volumes
from apps.imaging.selectors import files_without_structure_set
from apps.imaging.services import read_again
from ml_engine.errors import InputError
from ml_engine.planning.notation import HELP
from ml_engine.planning.ranking import RULE
from ml_engine.voltron.geometry import PRESETS

SIDE_BY_SIDE = 6
ERRORS_SHOWN = 10


@requires(Can.VIEW)
def case_list(request: Request) -> HttpResponse:
    return list_page(
        request,
        selectors.cases().defer("structure_set__facts"),
        CaseTable,
        CaseFilter,
        title="Dose prediction",
        template="dose/list.html",
        unclaimed_files=files_without_structure_set(),
    )


@requires(Can.OPERATE)
def case_upload(request: Request) -> HttpResponse:
    def save(form: UploadForm) -> Case | str:
        files = [*form.cleaned_data["chosen"], *form.cleaned_data["folder"]]
        outcome = services.upload(request.user, ((file.name, file) for file in files))
        errors = outcome.errors[:ERRORS_SHOWN]
        if more := len(outcome.errors) - len(errors):
            errors.append(f"{more} more files could not be read")
        if not outcome.stored:
            raise InputError("; ".join(errors) or "There is no CT, DICOM RT file or case archive to read.")
        for error in errors:
            messages.error(request, error)
        if outcome.passed_over:
            messages.info(request, f"Files of other kinds, passed over: {outcome.passed_over}.")
        if not outcome.cases:
            messages.warning(
                request, "The files are stored. They become a case when their structure set arrives."
            )
        return next(iter(outcome.cases.values())) if len(outcome.cases) == 1 else reverse("dose:list")

    lead = "A CT and its RT Structure Set; an RT Plan and an RT Dose are optional. They may come separately."
    return form_page(
        request, UploadForm(**posted(request)), save, title="Upload a case", submit="Upload", lead=lead
    )


def _results(request: Request, pk: int) -> dict[str, Any]:
    # The token is taken first, so that whatever ends while the page is made brings another refresh.
    busy, token = selectors.activity(get_object_or_404(Case, pk=pk))
    case = selectors.cases().get(pk=pk)
    context = opened(request, case) | {
        "busy": busy,
        "token": token,
        "plans": display.plan_rows(case),
        "references": case.references.all(),
        "withdrawals": case.withdrawals.select_related("user"),
    }
    if setup := case.setup:
        ranking = display.ranking(setup)
        finished = [
            row["prediction"] for part in ranking for row in part["rows"] if row["prediction"].summary
        ]
        context |= side_by_side(setup, list(map(display.ShownDose.predicted, finished[:SIDE_BY_SIDE])))
        context |= {
            "ranking": ranking,
            "rankings": sum("first" in part for part in ranking),
            "rule": RULE,
            "finished": len(finished),
            "searches": setup.searches.filter(found__isnull=True).select_related("job"),
            "outdated": not case.structure_set.is_replaced and selectors.why_outdated(setup),
            "notes": dict.fromkeys(
                note for each in finished if each.made_with for note in each.made_with.notes
            ),
        }
    return context


@requires(Can.VIEW)
def case_detail(request: Request, pk: int) -> HttpResponse:
    context = _results(request, pk)
    if setup := context.get("setup"):
        context |= {
            "presets": PRESETS,
            "notation": HELP,
            "structures": display.structures(setup),
            "isocentre": dial.xyz(setup.isocentre_mm, setup.case),
            "typed": request.GET.get("gantry", ""),
        }
    return render(request, "dose/case.html", {"title": "Dose case", **context})


@requires(Can.VIEW)
def case_progress(request: Request, pk: int) -> HttpResponse:
    """Polled while jobs run. Only the results are replaced, so angles being chosen stay as they are."""
    case = get_object_or_404(Case, pk=pk)
    if request.GET.get("token") == selectors.activity(case)[1]:
        return HttpResponse(status=204)
    if not case.setup_id or request.GET.get("setup") != str(case.setup_id):
        return HttpResponseClientRefresh()
    return render(request, "dose/results.html", _results(request, pk))


@requires(Can.PHYSICS)
def case_goals(request: Request, pk: int) -> HttpResponse:
    case = read_case(pk)

    def save(form: GoalsForm) -> Case:
        geometries.confirm(request.user, case, form.wishes(), form.cleaned_data["site"])
        return case

    form = GoalsForm(case, **posted(request))
    if "fill" in request.POST:
        form.fill_in(from_clinic=request.POST["fill"] == "clinic")
        return render(request, "dose/dvh_goals.html", {"form": form})
    rows = [(choice, case.facts.volumes_cc[choice.name], fields) for choice, fields in form.rows()]
    viewer = display.viewer(case, form.shown)
    context = opened(request, case)
    context.update(rows=rows, viewer=viewer, defaults=display.DEFAULTS)
    return form_page(request, form, save, title="Roles and goals", template="dose/goals.html", **context)


@requires(Can.PHYSICS)
@require_POST
def case_read_again(request: Request, pk: int) -> HttpResponse:
    case = read_case(pk)
    with showing_errors(request):
        case = read_again(request.user, case.structure_set).case
    return redirect(case)


@requires(Can.VIEW)
def case_anatomy(request: Request, pk: int) -> HttpResponse:
    case = read_case(pk)
    return volumes.for_browser(volumes.anatomy_for_viewer(case.facts, case.structure_set.anatomy_id))


@requires(Can.VIEW)
def case_volume(request: Request, pk: int, kind: str, number: int) -> HttpResponse:
    case = read_case(pk)
    predictions = DosePrediction.objects.filter(setup__case=case, pk=number)
    stored = {
        "predicted": predictions.values_list("dose", flat=True),
        "spread": predictions.values_list("spread", flat=True),
        "planned": case.references.filter(pk=number).values_list("dose", flat=True),
        "gamma": Comparison.objects.filter(reference__case=case, pk=number).values_list(
            "gamma_map", flat=True
        ),
    }
    if kind not in stored or not (sha256 := stored[kind].first()):
        raise Http404
    return volumes.for_browser(volumes.volume_for_viewer(case.facts, sha256))
