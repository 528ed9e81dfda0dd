"""Simulated deliveries go through real files, the readers, matching and the analysis."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime

import numpy as np
import pytest

from ml_engine.delivery import analyse, fluence
from ml_engine.delivery.complexity import complexity
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.matching import beam_signature, field_signature, match
from ml_engine.delivery.model import BeamInGroup, DynamicWedge
from ml_engine.errors import InputError
from ml_engine.formats import parse_log, parse_plan
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import dynalog_files, trajectory_files, trf_files
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan

AT = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
FORMATS = ["trajectory", "dynalog", "trf"]
MODULATED = ["step_and_shoot", "sliding_window", "vmat"]


def plan_for(log_format, technique, seed=1, **options):
    mlc = "agility" if log_format == "trf" else "millennium120"
    return simulate_plan(
        seed, technique, options.pop("mlc", mlc), 0.3, beams=options.pop("beams", 1), **options
    )


def logged(plan, log_format="trajectory", beam=None, **faults):
    field = deliver(beam or plan.beams[0], np.random.default_rng(0), Faults(**faults))
    if log_format == "trf":
        return parse_log(trf_files([field], AT))
    if log_format == "dynalog":
        return parse_log(dynalog_files(plan, field, AT))
    return parse_log(trajectory_files(plan, [field], AT))


def codes(analysis, level=None):
    return {finding.code for finding in analysis.findings if level in (None, finding.level)}


def linked(log, *plans):
    beams = {(n, b.number): beam_signature(p, b) for n, p in enumerate(plans) for b in p.beams}
    signature = field_signature(log, log.fields[0])
    json.dumps(asdict(signature), allow_nan=False)
    return match(signature, beams)


@pytest.mark.parametrize("technique", ["static", *MODULATED])
@pytest.mark.parametrize("log_format", FORMATS)
def test_a_routine_delivery_links_and_is_clean(log_format, technique):
    plan = plan_for(log_format, technique, beams=2)
    log, beam = logged(plan, log_format), plan.beams[0]
    assert linked(log, plan, plan_for(log_format, technique, 2)).key == (0, beam.number)
    assert linked(replace(log, plan_uid="1.2"), plan).key == (0, beam.number)
    analysis = analyse(log.fields[0], beam)
    assert (analysis.findings, analysis.not_assessed, analysis.technique) == ((), "", technique)
    assert analysis.delivered_mu == pytest.approx(beam.delivery.total_mu, abs=0.1)
    assert analysis.delivered.mu_mm2 == pytest.approx(fluence(beam.delivery).mu_mm2, rel=0.01)
    assert analysis.complexity == pytest.approx(complexity(beam.delivery, beam.dose_gy), rel=0.15, abs=0.03)
    json.dumps(asdict(analysis.summary()), allow_nan=False)


@pytest.mark.parametrize("technique", ["static", *MODULATED])
@pytest.mark.parametrize("log_format", FORMATS)
def test_a_bank_1_mm_off_needs_action(log_format, technique):
    plan = plan_for(log_format, technique)
    log = logged(plan, log_format, bank_offset_mm=(0, 1))
    (finding,) = (f for f in analyse(log.fields[0]).findings if f.code == "bank_offset")
    assert (finding.level, finding.value) == ("action", pytest.approx(1, abs=0.1))
    assert "bank X2" in finding.message and "too far open" in finding.message
    assert linked(replace(log, plan_uid=""), plan).status == "certain"


@pytest.mark.parametrize("log_format", ["trajectory", "trf"])
@pytest.mark.parametrize(
    ("faults", "code"),
    [
        ({"mu_scale": 1.03}, "mu"),
        ({"gantry_offset_deg": 1.5}, "gantry"),
        ({"collimator_offset_deg": -1.5}, "collimator"),
        ({"jaw_offset_mm": (0, 0, 3, 0)}, "jaw"),
        ({"leaf_offsets_mm": {(0, 36): 3}}, "leaf_rms"),
        ({"slow_leaves_mm_s": {(1, 36): 0.5}}, "leaf_p95"),
    ],
)
def test_each_fault_needs_action(log_format, faults, code):
    plan = plan_for(log_format, "sliding_window", size_mm=100)
    assert code in codes(analyse(logged(plan, log_format, **faults).fields[0]), "action")


@pytest.mark.parametrize("log_format", FORMATS)
def test_one_leaf_1_mm_off_is_named(log_format):
    plan = plan_for(log_format, "vmat", size_mm=100)
    analysis = analyse(logged(plan, log_format, leaf_offsets_mm={(0, 36): -1}).fields[0])
    assert analysis.findings[0].message.startswith("Leaf 37 of bank X1 had")
    assert analysis.leaves[0].mean_mm[0, 36] == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize("technique", ["static", "sliding_window"])
@pytest.mark.parametrize(
    "faults",
    [
        {"mu_scale": 0.5},
        {"stop_at": 0.5},
        {"bank_offset_mm": (3, 3)},
        {"bank_offset_mm": (-3, 3)},
        {"jaw_offset_mm": (0, 0, -20, 0)},
    ],
)
def test_gross_faults_are_findings_and_lower_the_log_gamma(technique, faults):
    plan = plan_for("trajectory", technique, size_mm=80)
    log = logged(plan, **faults)
    analysis = analyse(log.fields[0])
    assert codes(analysis, "action") and analysis.log_gamma < 99
    found = analysis.gamma_map()
    assert 100 * (found <= 1).sum() / np.isfinite(found).sum() == pytest.approx(analysis.log_gamma, abs=0.5)
    assert linked(replace(log, plan_uid=""), plan).status == "certain"


def test_holds_are_counted_without_the_steps_between_segments():
    plan = plan_for("trajectory", "step_and_shoot")
    assert analyse(logged(plan).fields[0]).holds == 0
    analysis = analyse(logged(plan_for("trajectory", "vmat"), holds=50).fields[0])
    assert (analysis.holds, analysis.held_s) == pytest.approx((50, 20), rel=0.1)
    assert codes(analysis) == {"holds"}


@pytest.mark.parametrize("technique", ["sliding_window", "vmat"])
@pytest.mark.parametrize("log_format", FORMATS)
def test_an_interrupted_beam_and_its_remainder_add_up(log_format, technique):
    plan = plan_for(log_format, technique)
    beam = plan.beams[0]
    logs = [logged(plan, log_format, stop_at=0.4), logged(plan, log_format, start_at=0.4)]
    assert all(linked(replace(log, plan_uid=""), plan).candidates[0][0] == (0, beam.number) for log in logs)
    first, rest = (analyse(log.fields[0], beam) for log in logs)
    assert (codes(first), codes(rest)) == ({"interrupted"}, {"resumed"})
    assert not first.whole and not rest.whole and first.log_gamma < 80 and first.part_gamma > 99
    assert first.delivered_mu + rest.delivered_mu == pytest.approx(beam.delivery.total_mu, abs=0.3)


def in_two_groups(plan):
    beam = plan.beams[0]
    return replace(beam, delivery=beam.delivery.scaled_to(200), other_groups=(BeamInGroup(2, 120),))


@pytest.mark.parametrize("log_format", ["trajectory", "trf"])
@pytest.mark.parametrize(
    ("group", "mu", "faults", "found"),
    [
        (1, 200, {}, set()),
        (2, 120, {}, set()),
        (1, 200, {"stop_at": 0.6}, {"interrupted"}),  # at the other group's MU
        (1, 200, {"start_at": 0.5}, {"resumed"}),
        (2, 120, {"mu_scale": 1.025}, {"mu"}),
    ],
)
def test_a_log_is_judged_against_the_fraction_group_that_it_delivers(log_format, group, mu, faults, found):
    plan = plan_for(log_format, "sliding_window")
    beam = in_two_groups(plan)
    analysis = analyse(logged(plan, log_format, beam.in_group(group), **faults).fields[0], beam)
    assert (analysis.fraction_groups, analysis.plan.plan_mu) == ((group,), pytest.approx(mu))
    assert codes(analysis) - {"log_gamma"} == found


def test_mu_of_neither_fraction_group_need_action():
    plan = plan_for("trajectory", "static")
    beam = in_two_groups(plan)
    other = replace(beam, delivery=beam.delivery.scaled_to(150))
    assert "plan_mu" in codes(analyse(logged(plan, beam=other).fields[0], beam), "action")


@pytest.mark.parametrize(("faults", "found"), [({}, set()), ({"start_at": 0.4}, {"resumed"})])
@pytest.mark.parametrize("technique", ["sliding_window", "vmat"])
def test_a_dynalog_of_a_beam_with_two_mu_is_checked_without_guessing_its_mu(technique, faults, found):
    plan = plan_for("dynalog", technique)
    beam = in_two_groups(plan)
    analysis = analyse(logged(plan, "dynalog", beam.in_group(2), **faults).fields[0], beam)
    assert (analysis.delivered_mu, analysis.planned_mu, analysis.plan.plan_mu) == (None, None, None)
    assert (analysis.not_assessed, codes(analysis)) == ("", found) and analysis.plan.gamma > 99
    assert analysis.fraction_groups == (1, 2) and "120.0 MU in fraction group 2" in analysis.notes[1]


def test_a_dynalog_has_mu_only_with_its_plan():
    plan = plan_for("dynalog", "sliding_window")
    delivery = plan.beams[0].delivery
    beam = replace(plan.beams[0], delivery=replace(delivery, mu=delivery.mu * 120 / delivery.total_mu))
    (field,) = logged(plan, "dynalog", beam).fields
    alone, with_plan = analyse(field), analyse(field, beam)
    assert (alone.delivered_mu, alone.planned_mu, alone.mu_from_plan) == (None, None, False)
    assert (with_plan.delivered_mu, with_plan.mu_from_plan, with_plan.mu_error_percent) == (
        pytest.approx(120),
        True,
        None,
    )
    assert with_plan.delivered.mu_mm2 == pytest.approx(120 * alone.delivered.mu_mm2)


def test_a_dynalog_arc_takes_its_dose_from_the_plan():
    plan = plan_for("dynalog", "static")
    still = plan.beams[0].delivery.at(np.zeros(4))
    x1 = np.array([-30, -30, 10, 10.0])[:, None] * np.ones(60)
    delivery = replace(
        still,
        mu=np.array([0, 90, 90, 100.0]),
        gantry_deg=np.array([300, 355, 5, 60.0]),
        jaws_mm=np.tile([-50.0, 50, -50, 50], (4, 1)),
        layers=(replace(still.layers[0], x1_mm=x1, x2_mm=x1 + 20),),
    )
    beam = replace(plan.beams[0], delivery=delivery)
    (field,) = logged(plan, "dynalog", beam).fields
    alone, found = analyse(field), analyse(field, beam).delivered
    assert alone.not_assessed.startswith("needs its plan") and alone.delivered is alone.log_gamma is None
    row = found.values[len(found.values) // 2]
    assert np.interp([-20, 20], found.grid.x_mm, row) == pytest.approx([90, 10], abs=0.2)
    assert analyse(field, plan.beams[0]).not_assessed == "the logged arc is not the linked beam's arc"


def test_a_dynalog_takes_its_leaf_widths_from_the_plan():
    plan = plan_for("dynalog", "step_and_shoot", mlc="hd120")
    analysis = analyse(logged(plan, "dynalog").fields[0], plan.beams[0])
    assert analysis.plan.gamma == 100 and not analysis.findings


def test_a_halcyon_log_is_assessed_with_or_without_its_plan():
    plan = plan_for("trajectory", "vmat", mlc="halcyon")
    log, beam = logged(plan), plan.beams[0]
    alone, with_plan = analyse(log.fields[0]), analyse(log.fields[0], beam)
    assert (alone.not_assessed, alone.findings, with_plan.findings) == ("", (), ())
    assert alone.delivered.mu_mm2 == pytest.approx(fluence(beam.delivery).mu_mm2, rel=0.01)
    assert linked(replace(log, plan_uid=""), plan).status == "certain" and with_plan.plan.leaf_mm < 0.1


def test_leaves_of_other_widths_than_the_plans_need_action():
    plan = plan_for("trf", "static")
    beam, (layer,) = plan.beams[0], plan.beams[0].delivery.layers
    wider = replace(beam.delivery, layers=(replace(layer, boundaries_mm=layer.boundaries_mm * 1.435),))
    analysis = analyse(logged(plan, "trf").fields[0], replace(beam, delivery=wider))
    assert analysis.findings[0].code == "plan_mlc"


def with_couch(beam, couch_deg):
    return replace(beam, delivery=replace(beam.delivery, couch_deg=np.full(len(beam.delivery.mu), couch_deg)))


@pytest.mark.parametrize(
    ("log_format", "planned_deg", "set_deg", "apart_deg"),
    [
        ("trajectory", 270, 270, 0),
        ("trajectory", 0, 358, 2),  # as image guidance turns it
        ("trajectory", 0, 350, 10),
        ("trajectory", 270, 90, 180),
        ("trf", 315, 315, 0),
        ("trf", 315, 0, 45),
        ("trf", 315, 45, 0),  # which way a TRF counts is not known
        ("dynalog", 315, 0, None),
    ],
)
def test_the_couch_angle_is_compared_with_the_plans(log_format, planned_deg, set_deg, apart_deg):
    plan = plan_for(log_format, "static")
    log = logged(plan, log_format, with_couch(plan.beams[0], set_deg))
    analysis = analyse(log.fields[0], with_couch(plan.beams[0], planned_deg))
    assert analysis.plan.couch_deg == pytest.approx(apart_deg, abs=0.01)
    assert codes(analysis, "action") == ({"plan_couch"} if (apart_deg or 0) > 3 else set())
    assert any("couch" in note for note in analysis.notes) == (log_format != "trajectory")


def test_a_couch_that_misses_its_own_target_needs_action():
    (finding,) = analyse(logged(plan_for("trajectory", "static"), couch_offset_deg=-1.5).fields[0]).findings
    assert (finding.code, finding.level, finding.value) == ("couch", "action", pytest.approx(1.5, abs=0.01))


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda d: {"mu": d.mu * 1.05}, "plan_mu"),
        (lambda d: {"layers": (replace(d.layers[0], x2_mm=d.layers[0].x2_mm + 2),)}, "plan_leaves"),
        (lambda d: {"jaws_mm": d.jaws_mm + np.array([0, 0, 0, 5])}, "plan_jaws"),
        (lambda d: {"gantry_deg": (d.gantry_deg + 5) % 360}, "plan_gantry"),
        (lambda d: {"collimator_deg": (d.collimator_deg + 5) % 360}, "plan_collimator"),
    ],
)
def test_a_faithful_delivery_of_a_changed_beam_differs_from_the_stored_plan(change, code):
    plan = plan_for("trajectory", "vmat")
    stored = plan.beams[0]
    changed = replace(stored, delivery=replace(stored.delivery, **change(stored.delivery)))
    log = logged(plan, beam=changed)
    assert not analyse(log.fields[0]).findings
    assert code in codes(analyse(log.fields[0], stored), "action")
    assert linked(log, plan).status == "certain"
    assert linked(replace(log, plan_uid="1.2"), plan).status == "doubtful"
    # Of two versions under one UID, the one that was delivered.
    assert linked(log, plan, replace(plan, beams=(changed,))).key == (1, stored.number)


def test_two_leaves_changed_in_one_brief_segment_differ_from_the_stored_plan():
    plan = plan_for("trajectory", "static", size_mm=120)
    still = plan.beams[0].delivery.at(np.zeros(4))
    stored = replace(plan.beams[0], delivery=replace(still, mu=np.array([0, 94, 94, 100.0])))
    x2_mm = still.layers[0].x2_mm.copy()
    x2_mm[2:, 29:31] -= 20
    changed = replace(
        stored, delivery=replace(stored.delivery, layers=(replace(still.layers[0], x2_mm=x2_mm),))
    )
    assert codes(analyse(logged(plan, beam=changed).fields[0], stored)) == {"plan_fluence"}


def test_another_energy_and_a_missing_wedge_need_action():
    plan = plan_for("trajectory", "dynamic_wedge")
    beam = plan.beams[0]
    widest = beam.delivery.at(np.zeros(2))
    stored = replace(
        beam, modifiers=("dynamic wedge",), delivery=replace(widest, mu=beam.delivery.mu[[0, -1]])
    )
    log = logged(plan)
    assert linked(replace(log, plan_uid=""), replace(plan, beams=(stored,))).status == "certain"
    assert linked(replace(log, plan_uid=""), plan).status == "certain"
    assert not analyse(log.fields[0], stored).findings
    assert codes(analyse(log.fields[0], replace(stored, energy="6FFF"))) == {"plan_energy"}
    assert codes(analyse(logged(plan, beam=stored).fields[0], stored)) == {"plan_wedge"}
    assert "no dynamic wedge" in analyse(log.fields[0], replace(stored, modifiers=())).findings[0].message


@pytest.mark.parametrize(
    ("planned", "words"),
    [
        (DynamicWedge(30, 0), None),
        (DynamicWedge(30, 180), "orientation was 0°, but the stored plan has 180°"),
        (DynamicWedge(25, 0), "about 30°, but the stored plan has 25°"),
        (DynamicWedge(45, 0), "about 30°, but the stored plan has 45°"),
    ],
)
def test_a_dynamic_wedge_of_another_angle_or_direction_needs_action(planned, words):
    plan = plan_for("trajectory", "open", energy="10X")
    still = replace(
        plan.beams[0].delivery.at(np.zeros(22)), layers=(), jaws_mm=np.tile([-50.0, 50, -50, 50], (22, 1))
    )
    y1_mm = np.r_[-50, np.linspace(-50, 45, 21)]
    # A third of a 60° wedge on the axis makes 30°.
    swept = replace(still, mu=np.r_[0, 100 + 50 * np.exp(0.0083 * y1_mm[1:])], jaws_mm=still.jaws_mm.copy())
    swept.jaws_mm[:, 2] = y1_mm
    stored = replace(
        plan.beams[0],
        delivery=replace(still, mu=swept.mu),
        modifiers=("dynamic wedge",),
        dynamic_wedge=planned,
    )
    (stored,) = parse_plan(plan_bytes(replace(plan, beams=(stored,)))).beams
    found = analyse(logged(plan, beam=replace(stored, delivery=swept)).fields[0], stored).findings
    assert [(one.code, words in one.message) for one in found] == ([("plan_wedge", True)] if words else [])


def test_two_identical_open_fields_are_doubt():
    plan = plan_for("trajectory", "open")
    twice = replace(plan, beams=(plan.beams[0], replace(plan.beams[0], number=9, name="again")))
    log = logged(plan)
    assert linked(log, twice).key == (0, plan.beams[0].number)
    assert linked(replace(log, plan_uid=""), plan).status == "certain"
    found = linked(replace(log, plan_uid=""), twice)
    assert (found.status, found.key, len(found.candidates)) == ("doubtful", None, 2)


def test_an_open_field_with_no_patient_is_doubt():
    plan = plan_for("trf", "open")
    assert linked(logged(plan, "trf"), plan).status == "doubtful"


def test_another_patient_never_links():
    plan = plan_for("trajectory", "vmat")
    log = replace(logged(plan), patient_id="someone else")
    assert linked(log, plan).status == linked(replace(log, plan_uid="1.2"), plan).status == "doubtful"
    assert linked(log, plan_for("trajectory", "vmat", 2)).status == "none"
    assert linked(log).status == "none"


def test_a_truncated_log_is_not_assessed():
    plan = plan_for("trajectory", "static")
    field = deliver(plan.beams[0], np.random.default_rng(0), Faults(stop_at=0.5))
    analysis = analyse(parse_log(trajectory_files(plan, [replace(field, truncated=True)], AT)).fields[0])
    assert analysis.not_assessed and not analysis.whole and not analysis.findings


def test_a_machine_can_have_its_own_limits():
    (field,) = logged(plan_for("trajectory", "static"), mu_scale=1.015).fields
    assert codes(analyse(field), "tolerance") == {"mu"}
    assert not analyse(field, limits=Limits(mu_tolerance_percent=2)).findings


@pytest.mark.parametrize(
    "bad",
    [
        {"mu_tolerance_percent": 3},
        {"gamma_action_percent": 99},
        {"jaw_action_mm": np.nan},
        {"gamma_distance_mm": 0},
    ],
)
def test_limits_that_make_no_sense_are_refused(bad):
    with pytest.raises(InputError):
        Limits(**bad)
