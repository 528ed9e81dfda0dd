"""One predicted dose: its page, its comparisons and its export."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.dose import display, selectors
from apps.dose.models import DosePrediction
from apps.dose.services import geometries
from apps.dose.views.shared import opened, side_by_side
from apps.imaging import volumes


def _finished(pk: int) -> DosePrediction:
    return get_object_or_404(
        DosePrediction.objects.exclude(dose=None).select_related("setup__case__structure_set__patient"), pk=pk
    )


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
        **side_by_side(setup, sides),
        "dvh": display.dvh_figure(setup, sides),
        "viewer": display.viewer(case, setup.choices, prediction.isocentre_mm, **shown),
    }
    return render(request, "dose/prediction.html", opened(request, case) | context)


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
    opened(request, case)
    if selectors.withdrawal_of(setup, [prediction]) or case.structure_set.is_replaced:
        messages.error(
            request, "A geometry that was withdrawn, or whose case was read again, cannot be exported."
        )
        return redirect(prediction)
    beams = prediction.made_with.beams if prediction.made_with else ()
    data = write_prediction(
        volumes.read_volume(prediction.dose_id),
        case.facts.grid,
        case.facts.position,
        case.facts.identity,
        fields=prediction.geometry,
        model=f"{setup.version}, {setup.standing}",
        beams=[beam.name for beam in beams],
        scale=prediction.summary.scale_factor if prediction.summary else 1.0,
    )
    return download(data, f"prediction-{pk}-not-for-treatment.dcm", "application/dicom")
