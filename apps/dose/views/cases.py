from typing import Any

from django.contrib import messages
from django.db.models import F
from django.http import Http404, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.dose import dial, display, selectors, services
from apps.dose.filtersets import CaseFilter
from apps.dose.forms import GoalsForm, SearchForm, UploadForm, WithdrawForm
from apps.dose.models import Case, Comparison, DosePrediction, Setup
from apps.dose.services import geometries
from apps.dose.tables import CaseTable
from apps.imaging import volumes
from apps.imaging.selectors import files_without_structure_set
from apps.imaging.services import read_again
from ml_engine.errors import InputError
from ml_engine.patient.positions import POSITIONS
from ml_engine.planning.notation import HELP
from ml_engine.planning.ranking import RULE
from ml_engine.planning.templates import TEMPLATES
from ml_engine.voltron.geometry import PRESETS, parse_geometry

SIDE_BY_SIDE = 6
ERRORS_SHOWN = 10
KEPT_LENGTH = 1000  # of a typed geometry that comes back in the page's address


def _opened(request: Request, case: Case) -> dict[str, Any]:
    record_opened(request, case, case.patient_identifier)
    facts = case.structure_set.facts
    return {
        "case": case,
        "structure_set": case.structure_set,
        "position": facts and POSITIONS[facts.position],
    }


def _read_case(pk: int) -> Case:
    return get_object_or_404(selectors.cases().exclude(suggestions=()), pk=pk)


def _finished(pk: int) -> DosePrediction:
    return get_object_or_404(
        DosePrediction.objects.exclude(dose=None).select_related("setup__case__structure_set__patient"), pk=pk
    )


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
    context = _opened(request, case) | {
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
        context |= _side_by_side(setup, list(map(display.ShownDose.predicted, finished[:SIDE_BY_SIDE])))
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


def _side_by_side(setup: Setup, sides: list[display.ShownDose]) -> dict[str, Any]:
    template = TEMPLATES.get(setup.template)
    return {
        "setup": setup,
        "site_template": template,
        "caution": template and template.caution(setup.choices, selectors.fractions_of(setup.case)),
        "sides": sides,
        "goal_rows": display.goal_rows(sides),
        "groups": display.metric_groups(setup, sides),
    }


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
def case_fields(request: Request, pk: int) -> HttpResponse:
    """What the dial draws for a text. Only the server reads the notation."""
    return JsonResponse(dial.reading(request.GET.get("gantry", ""), _read_case(pk)))


@requires(Can.VIEW)
def case_slice(request: Request, pk: int) -> HttpResponse:
    setup = get_object_or_404(Setup, case__pk=pk, case__setup=F("pk"))
    return JsonResponse(dial.picture(request.GET.get("at", ""), setup))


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
    case = _read_case(pk)

    def save(form: GoalsForm) -> Case:
        geometries.confirm(request.user, case, form.wishes(), form.cleaned_data["site"])
        return case

    form = GoalsForm(case, **posted(request))
    if "fill" in request.POST:
        form.fill_in(from_clinic=request.POST["fill"] == "clinic")
        return render(request, "dose/dvh_goals.html", {"form": form})
    rows = [(choice, case.facts.volumes_cc[choice.name], fields) for choice, fields in form.rows()]
    viewer = display.viewer(case, form.shown)
    context = _opened(request, case)
    context.update(rows=rows, viewer=viewer, defaults=display.DEFAULTS)
    return form_page(request, form, save, title="Roles and goals", template="dose/goals.html", **context)


@requires(Can.PHYSICS)
@require_POST
def case_predict(request: Request, pk: int) -> HttpResponse:
    case = _read_case(pk)
    typed = request.POST.get("gantry", "")
    with showing_errors(request):
        prediction = geometries.add_geometry(request.user, case, parse_geometry(typed, case.facts.position))
        _say_if_renewed(request, case, prediction.setup)
        if prediction.dose_id:
            messages.info(request, f"{prediction} has already been predicted.")
    return redirect(
        reverse("dose:case", args=[pk], query={"gantry": typed} if len(typed) <= KEPT_LENGTH else None)
    )


def _say_if_renewed(request: Request, case: Case, setup: Setup) -> None:
    if setup.pk != case.setup_id:
        messages.info(
            request, "The case's other geometries are predicted again, so that all can be ranked alike."
        )


@requires(Can.PHYSICS)
@require_POST
def case_search(request: Request, pk: int) -> HttpResponse:
    case, form = _read_case(pk), SearchForm(request.POST)
    with showing_errors(request):
        if not form.is_valid():
            raise InputError(" ".join(form.non_field_errors()) or "Say how many beams or arcs to search for.")
        count, arcs = form.cleaned_data["count"], form.cleaned_data["kind"] == "arcs"
        search = geometries.start_search(request.user, case, count, arcs=arcs)
        _say_if_renewed(request, case, search.setup)
        if search.found:
            messages.info(
                request, f"The search for {search} has already found {case.described(search.found)}."
            )
    return redirect(case)


@requires(Can.PHYSICS)
@require_POST
def case_renew(request: Request, pk: int) -> HttpResponse:
    case = _read_case(pk)
    with showing_errors(request):
        geometries.renew(request.user, case)
    return redirect(case)


@requires(Can.PHYSICS)
@require_POST
def case_read_again(request: Request, pk: int) -> HttpResponse:
    case = _read_case(pk)
    with showing_errors(request):
        case = read_again(request.user, case.structure_set).case
    return redirect(case)


@requires(Can.PHYSICS)
def prediction_withdraw(request: Request, pk: int) -> HttpResponse:
    prediction = get_object_or_404(DosePrediction, pk=pk)
    case = prediction.setup.case

    def save(form: WithdrawForm) -> Case:
        typed = form.cleaned_data["gantry"]
        instead = parse_geometry(typed, case.facts.position) if typed else None
        geometries.withdraw_geometry(request.user, prediction, form.cleaned_data["reason"], instead)
        return case

    _opened(request, case)
    return form_page(
        request,
        WithdrawForm(**posted(request)),
        save,
        title=f"Correct or withdraw the geometry {prediction.described}",
        lead="It leaves the ranking and stays listed with your reason. Predict its fields again to bring it back.",
    )


@requires(Can.VIEW)
def case_anatomy(request: Request, pk: int) -> HttpResponse:
    case = _read_case(pk)
    return volumes.for_browser(volumes.anatomy_for_viewer(case.facts, case.structure_set.anatomy_id))


@requires(Can.VIEW)
def case_volume(request: Request, pk: int, kind: str, number: int) -> HttpResponse:
    case = _read_case(pk)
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


@requires(Can.VIEW)
def prediction_detail(request: Request, pk: int) -> HttpResponse:
    prediction = _finished(pk)
    setup, case = prediction.setup, prediction.setup.case
    others = {f"predicted-{p.pk}": p for p in selectors.geometries(setup) if p.dose_id and p.pk != pk}
    planned = {f"planned-{r.pk}": r for r in case.references.exclude(dose=None)}
    against, comparison = request.GET.get("against", ""), None
    sides, beams = [display.ShownDose.predicted(prediction)], [prediction]
    if other := others.get(against):
        sides.append(display.ShownDose.predicted(other))
        beams.append(other)
    if reference := planned.get(against):
        comparison = prediction.comparisons.filter(reference=reference).first()
        sides.append(display.ShownDose.planned(reference, comparison))
    doses: list[dict[str, Any]] = [{"name": side.name, "url": side.volume_url} for side in sides]
    for dose, each in zip(doses, beams, strict=False):
        dose |= {"fields": display.drawn_fields(each)}
    gamma = comparison and comparison.gamma_map_id and display.volume_url(case.pk, "gamma", comparison.pk)
    spread = prediction.spread_id and display.volume_url(case.pk, "spread", pk)
    shown = {"doses": doses, "gamma": gamma, "spread": spread, "prescription": setup.targets[0].dose_gy}
    options = {key: f"Predicted {each}: {each.described}" for key, each in others.items()}
    context = {
        "title": "Predicted dose",
        "prediction": prediction,
        "withdrawal": selectors.withdrawal_of(setup, [prediction]).get(prediction),
        "predictions": beams,
        "pair": next((ranked for ranked in selectors.rankings(beams) if len(ranked) == 2), None),
        "against": against,
        "options": options | {key: str(each) for key, each in planned.items()},
        "reference": reference,
        "same_beams": reference and prediction.has_beams_of(reference.plan),
        "comparison": comparison,
        **_side_by_side(setup, sides),
        "dvh": display.dvh_figure(setup, sides),
        "viewer": display.viewer(case, setup.choices, prediction.isocentre_mm, **shown),
    }
    return render(request, "dose/prediction.html", _opened(request, case) | context)


@requires(Can.PHYSICS)
@require_POST
def prediction_compare(request: Request, pk: int, reference: int) -> HttpResponse:
    prediction = _finished(pk)
    planned = get_object_or_404(prediction.setup.case.references.exclude(dose=None), pk=reference)
    return redirect(geometries.add_comparison(request.user, prediction, planned))


@requires(Can.VIEW)
def prediction_export(request: Request, pk: int) -> HttpResponse:
    from ml_engine.formats.rtdose import write_prediction

    prediction = _finished(pk)
    setup, case = prediction.setup, prediction.setup.case
    _opened(request, case)
    if selectors.withdrawal_of(setup, [prediction]) or case.structure_set.is_replaced:
        messages.error(
            request, "A geometry that was withdrawn, or whose case was read again, cannot be exported."
        )
        return redirect(prediction)
    beams = prediction.made_with.beams if prediction.made_with else ()
    scaling = prediction.summary and prediction.summary.scaling
    data = write_prediction(
        volumes.read_volume(prediction.dose_id),
        case.facts.grid,
        case.facts.position,
        case.facts.identity,
        fields=prediction.geometry,
        model=f"{setup.version}, {setup.standing}" + "".join(f"; beam {beam.name}" for beam in beams),
        scale=scaling.factor if scaling else 1.0,
    )
    return download(data, f"prediction-{pk}-not-for-treatment.dcm", "application/dicom")
