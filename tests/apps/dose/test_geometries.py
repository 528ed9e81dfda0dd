"""Arcs and isocentres, the linac's beam, DVH goals, and which doses are ranked together."""

import io
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from apps.beams.demo import commission
from apps.dose import selectors, tasks
from apps.dose.goals_text import GoalsText
from apps.dose.models import Case, Comparison, DosePrediction, Search
from apps.dose.services import geometries, setups
from apps.dose_checks.services import set_goals
from apps.imaging import volumes
from apps.jobs.models import Job
from apps.jobs.services import cancel
from apps.registry.models import ModelStatus
from apps.registry.scopes import Scope
from apps.registry.services import move, register
from ml_engine.errors import InputError
from ml_engine.patient.dose import Dose
from ml_engine.planning.dvh_goals import parse_goals
from ml_engine.planning.fields import Field, arc
from ml_engine.planning.summary import summarise
from ml_engine.voltron.model import DoseModel
from ml_engine.voltron.presets import default_preset, paper_preset
from tests.pages import open_form


@pytest.fixture
def case(export, upload):
    """Read, with a prescription, and neither confirmed nor predicted."""
    (case,) = upload(export.files(())).cases.values()
    case.suggestions = (replace(case.suggestions[0], dose_gy=60), *case.suggestions[1:])
    case.save()
    return case


@pytest.fixture
def confirm(case, physicist):
    def with_wishes(**changes):
        case.refresh_from_db()
        return geometries.confirm(physicist, case, replace(setups.suggested_wishes(case), **changes))

    return with_wishes


def model(name, preset, *, shipped=False, **config):
    bundle = DoseModel.untrained(name, preset).to_bundle()
    card = replace(bundle.card, config=bundle.card.config | config)
    return register(replace(bundle, card=card), shipped=shipped)


def test_the_ranking_the_goals_and_the_export_come_from_one_dose(
    case, confirm, physicist, physicist_client, run_jobs
):
    setup = confirm(dvh_goals=parse_goals("PTV: D98% >= 100%\nCord: Dmax < 1 Gy\nLarynx: Dmean < 40 Gy"))
    prediction = geometries.add_geometry(physicist, case, [arc(300, 120), Field(90, couch_deg=20)])
    run_jobs()
    prediction.refresh_from_db()
    stored = prediction.summary
    assert [each.status for each in stored.goals] == ["met", "missed", "not assessable"]
    assert stored.scaling.factor != 1

    dataset = pydicom.dcmread(
        io.BytesIO(physicist_client.get(f"{prediction.get_absolute_url()}export/").content)
    )
    exported = Dose(dataset.pixel_array * np.float32(dataset.DoseGridScaling), case.facts.grid)
    again = summarise(selectors.planning_case(setup, setup.isocentre_mm), exported)
    assert again.cost == pytest.approx(stored.cost, rel=1e-3)
    assert again.histograms[0].d98_gy == pytest.approx(60, abs=0.01)
    for words in (f"Scaled by {stored.scaling.factor:.4f}", "arc 300° to 60°", "Generic Varian 6X"):
        assert words in dataset.ImageComments
    page = physicist_client.get(case.get_absolute_url()).text
    for words in ("1 of 2", "1 not assessed", f"{stored.scaling.factor:.3f}", "Missed"):
        assert words in page


def test_a_signed_beam_is_used_and_other_beams_are_ranked_apart(
    machine, case, confirm, physicist, physicist_client, run_jobs
):
    first, url = confirm(), case.get_absolute_url()
    assert first.machine == machine
    generic = geometries.add_geometry(physicist, case, [0])
    run_jobs()
    waiting = geometries.add_geometry(physicist, case, [90])
    signed = commission(machine, physicist)
    run_jobs()
    for each in (generic, waiting):
        each.refresh_from_db()
    assert [each.made_with.beams[0].version_id for each in (generic, waiting)] == [None, signed.pk]
    assert len(selectors.rankings([generic, waiting])) == 2
    page = physicist_client.get(url).text
    assert "ranked apart" in page and "Compare the best two" not in page and "has changed since" in page
    assert (
        "Not ranked"
        in physicist_client.get(f"{generic.get_absolute_url()}?against=predicted-{waiting.pk}").text
    )

    renewed = geometries.add_geometry(physicist, case, [0]).setup
    assert (renewed != first, renewed.confirmed_at) == (True, first.confirmed_at)
    assert [each.written for each in renewed.predictions.all()] == ["0", "90"]
    move(physicist, signed, ModelStatus.SUSPENDED, "In doubt")
    chosen = selectors.equipment_of(waiting, selectors.InForce(case))
    assert not chosen.equipment.beams and "is suspended" in chosen.notes[0]


def test_energies_are_ranked_together(case, confirm, physicist, physicist_client, run_jobs):
    confirm()
    for fields in ([0], [Field(0), Field(90, energy="10X")]):
        geometries.add_geometry(physicist, case, fields)
    run_jobs()
    (part,) = physicist_client.get(case.get_absolute_url()).context["ranking"]
    assert [row["place"].rank for row in part["rows"]] == [1, 2]
    assert [beam.name.split()[2] for beam in part["made"].beams] == ["10X,", "6X,"]


def test_a_search_starts_again_under_new_goals(case, confirm, physicist):
    first = confirm()
    old = geometries.start_search(physicist, case, 2, arcs=False)
    new = confirm(dvh_goals=parse_goals("Cord: Dmean < 9 Gy")).searches.get()
    assert [Job.objects.get(pk=each.job_id).state for each in (old, new)] == ["cancelled", "queued"]
    geometries.finish_search(old, (Field(0), Field(90)))  # it was too late to stop
    assert not DosePrediction.objects.exists()
    assert confirm() == first and first.predictions.get().written == "0 90"


def test_predicting_again_takes_up_a_cancelled_job(case, confirm, physicist):
    confirm()
    cancel(physicist, geometries.add_geometry(physicist, case, [0]).job)
    assert Job.objects.get(pk=geometries.add_geometry(physicist, case, [0]).job_id).state == "queued"


def test_other_goals_keep_each_plan_at_its_own_isocentre(
    export, case, confirm, upload, physicist, monkeypatch
):
    monkeypatch.setattr("apps.dose.calculation.predict_dose", lambda *_: None)
    confirm()
    geometries.add_geometry(physicist, case, [45])
    moved = replace(export, case=replace(export.case, isocentre_mm=(4.0, 0.0, 0.0)))
    upload({"A": moved.plan([0, 120], "A"), "B": export.plan([10], "B")})
    before = {(each.written, each.isocentre_mm) for each in DosePrediction.objects.all()}
    assert {written for written, _ in before} == {"45", "0 120 at (0 0 4)", "10"}
    setup = confirm(dvh_goals=parse_goals("Cord: Dmean < 9 Gy"))
    assert {(each.written, each.isocentre_mm) for each in setup.predictions.all()} == before


def test_a_plan_is_learned_from_with_its_own_arcs_and_energy(export, planned_gy, confirmed, physicist):
    plan = pydicom.dcmread(io.BytesIO(export.plan([330])))
    points = plan.BeamSequence[0].ControlPointSequence
    points[0].NominalBeamEnergy, points[0].GantryRotationDirection, points[-1].GantryAngle = 18, "CW", 30
    plan.save_as(stream := io.BytesIO())
    case = confirmed(export.files([330], planned_gy) | {"RP.dcm": stream.getvalue()})
    example = tasks._example(Comparison.objects.get())
    assert (example.load()[1].fields, example.equipment.energy) == ((Field(330, 60),), "18X")
    assert "18X" in DosePrediction.objects.get().made_with.beams[0].name

    slotted = model("The paper's", paper_preset(8, 16))
    setup = geometries.confirm(physicist, case, replace(setups.suggested_wishes(case), version=slotted))
    assert not setup.predictions.exists()
    with pytest.raises(InputError, match="not arcs"):
        geometries.add_geometry(physicist, case, [arc(0, 90)])


def test_a_search_is_run_once_and_its_answer_predicted(case, confirm, physicist_client, run_jobs):
    confirm()
    form = open_form(physicist_client, case.get_absolute_url(), "Suggest")
    assert "at most 3 arcs" in form.submit(count=9, kind="arcs", follow=True).text
    assert "how many" in form.submit(count="", follow=True).text
    form.submit(count=2)
    run_jobs()
    prediction = DosePrediction.objects.exclude(dose=None).get()
    assert prediction.geometry == Search.objects.get().found and len(prediction.fields) == 2
    page = open_form(physicist_client, case.get_absolute_url(), "Suggest").submit(count=2, follow=True).text
    assert "has already found" in page and "· suggested" in page
    assert Job.objects.filter(kind="dose.search").count() == 1


def test_the_template_chooses_its_model_unless_one_is_signed_for_its_site(confirm):
    general, narrow = selectors.default_version(), default_preset(8, 16)
    shipped = model("Head and neck", narrow, shipped=True, site="head-and-neck")
    assert [confirm(template=key).version for key in ("", "lung", "head-and-neck")] == [
        general,
        general,
        shipped,
    ]
    ours, scope = model("Ours", narrow), Scope(sites=["Head & Neck"])
    ours.status, ours.scope = ModelStatus.COMMISSIONED, scope
    ours.save(update_fields=["status", "scope"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selectors.Signatures, "in_force", lambda _, use: [ours] * scope.covers(use))
        setup = confirm(template="head-and-neck")
    assert (setup.version, setup.standing) == (ours, "commissioned for Head & Neck")


def test_the_networks_disagreement_is_scaled_with_the_dose(
    export, case, confirm, physicist, physicist_client, run_jobs, monkeypatch
):
    from ml_engine.voltron import predict

    real, spread_gy = predict.predict, 2.0 * export.case.target_mask
    monkeypatch.setattr(predict, "predict", lambda *a, **k: replace(real(*a, **k), spread_gy=spread_gy))
    confirm()
    prediction = geometries.add_geometry(physicist, case, [0])
    run_jobs()
    prediction.refresh_from_db()
    scaled_gy = 2 * prediction.summary.scaling.factor
    assert volumes.read_volume(prediction.spread_id).max() == pytest.approx(scaled_gy, rel=1e-4)
    assert [prediction.disagreements[name].mean_gy for name in ("PTV", "Cord")] == pytest.approx(
        [scaled_gy, 0]
    )
    page = physicist_client.get(prediction.get_absolute_url())
    assert f"{scaled_gy:.2f}" in page.text
    assert physicist_client.get(page.context["viewer"]["spread"]).status_code == 200


def test_the_form_merges_the_template_and_the_clinics_goals(case, physicist, physicist_client):
    set_goals(physicist, parse_goals("Cord: D0.03cc < 40 Gy\nRectum: V50Gy < 50%"), "Ours")
    url = f"{case.get_absolute_url()}goals/"
    form = open_form(physicist_client, url)
    assert "Line 1:" in form.submit(dvh_goals="Cord V20 < 3").text
    typed = {"template": "lung", "dvh_goals": "", "filled": ""}
    for source in ("template", "clinic"):
        filled = physicist_client.post(url, form.values | typed | {"fill": source}).context["form"].data
        typed |= {name: filled[name] for name in ("dvh_goals", "filled")}
    assert not case.setups.exists()
    form.submit(**typed)
    lines = list(map(str, Case.objects.get().setup.dvh_goals))
    assert lines[0] == "PTV: D95% >= 100%"
    assert [line for line in lines if line.startswith(("Cord", "Rectum"))] == ["Cord: D0.03cc < 40 Gy"]
    open_form(physicist_client, url).submit()
    assert case.setups.count() == 1


def test_a_colleagues_goals_stand_and_ours_are_not_lost(case, physicist_client):
    url = f"{case.get_absolute_url()}goals/"
    ours, theirs = open_form(physicist_client, url), open_form(physicist_client, url)
    template = "PTV: D95% >= 100%\nPTV: D2% <= 110%"
    theirs.submit(template="brain", filled=template, dvh_goals="PTV: D95% >= 100%")  # one line deleted
    refused = ours.submit(dvh_goals="Cord: V20 < 30%").context["form"]
    assert refused.unsaved_goals == ["Cord: V20 < 30%"]
    physicist_client.post(url, {key: refused.data.getlist(key) for key in refused.data if key != "stamp"})
    assert case.setups.count() == 1


def test_a_goal_on_the_screen_is_not_dropped_for_a_like_one():
    filled = ["A: Dmean < 4 Gy", "B: D95% >= 50 Gy"]
    text = GoalsText([filled[0], "A: Dmean < 9 Gy", "B: D95% < 53 Gy"], filled[:1])
    assert set(text.with_template(filled, restore=False).lines) == {*text.lines, filled[1]}


def test_changed_and_deleted_goals_outlast_the_template():
    filled = ["A: Dmean < 1 Gy", "B: Dmean < 2 Gy", "C: Dmean < 3 Gy"]
    text = GoalsText(["a: dmean <= 9 Gy", filled[2]], filled)
    offered = [*filled[:2], "D: Dmean < 4 Gy"]
    assert text.with_template(offered, restore=False).lines == [offered[2], "a: dmean <= 9 Gy"]
    assert text.with_template(offered, restore=True).lines == [*offered[1:], "a: dmean <= 9 Gy"]
