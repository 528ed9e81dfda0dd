from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from ml_engine.beams.model import WedgeModel
from ml_engine.beams.shipped import shipped_beam
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import BeamInGroup, DynamicWedge, LeafLayer, Wedge
from ml_engine.delivery.wedges import with_sweep
from ml_engine.dose_check.beam_choice import choose_beams
from ml_engine.dose_check.course import course_dose, curves
from ml_engine.dose_check.delivered import LoggedField, fraction_dose, fraction_volume
from ml_engine.dose_check.prepared import Prepared, prepare
from ml_engine.dose_check.recalculation import recalculate
from ml_engine.formats import parse_log
from ml_engine.patient.anatomy import Region
from ml_engine.patient.dvh import Dvh
from ml_engine.simulation.dose_case import simulate_case
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import dynalog_files, trf_files

AT = datetime(2026, 3, 2, tzinfo=UTC)
CLEAN, OPEN_BANK = Faults(), Faults(bank_offset_mm=(1, 0))


@pytest.fixture(scope="module")
def prepared(course):
    return Prepared.from_bytes(prepare(course).to_bytes())


def logged(beams, faults=CLEAN, *, alone=False):
    rng = np.random.default_rng(0)
    return [
        LoggedField(f"field {beam.number}", beam.number, deliver(beam, rng, faults), alone) for beam in beams
    ]


def target(change):
    return change.structures[0].mean_percent, change.structures[0].d95_percent


def whole_change(course, *fractions):
    """The change in each figure from whole calculations: of the plan, and of each fraction's fields as a plan."""
    doses_gy = []
    for fields in fractions:
        beams = tuple(
            replace(course.plan.beams[each.beam - 1], delivery=each.field.delivered) for each in fields
        )
        plan = replace(course.plan, beams=beams, fractions_by_group={1: 5})
        doses_gy.append(recalculate(plan, course.anatomy, course.beams).dose.gy)
    delivered = replace(course.dose, gy=np.mean(doses_gy, axis=0))
    (before, after), (cord_before, cord_after) = (
        [Dvh.of_contours(region.contours, dose) for dose in (course.dose, delivered)]
        for region in course.anatomy.regions[:2]
    )
    return pytest.approx(
        (
            100 * (after.mean_gy / before.mean_gy - 1),
            100 * (after.dose_gy(95) / before.dose_gy(95) - 1),
            100 * (cord_after.near_max_gy - cord_before.near_max_gy) / 10,
        ),
        abs=0.2,
    )


def figures(change):
    return *target(change), change.structures[1].near_max_percent


@pytest.mark.parametrize(
    ("faults", "level"),
    [
        (CLEAN, "within"),
        (Faults(mu_scale=1.025), "tolerance"),
        (OPEN_BANK, "action"),
        (Faults(leaf_offsets_mm={(0, 30): -2}), "action"),
        (Faults(collimator_offset_deg=3), "within"),
    ],
)
def test_the_difference_in_fluence_gives_what_two_whole_calculations_do(course, prepared, faults, level):
    fields = logged(course.plan.beams, faults)
    record = fraction_dose(prepared, course.plan, fields)
    assert figures(record.change) == whole_change(course, fields)
    assert record.change.level == level
    assert 100 * record.logged_change_gy / record.logged_gy == pytest.approx(
        target(record.change)[0], abs=0.02
    )


def test_a_wrong_angle_is_followed_outside_the_planned_dose(course, prepared):
    fields = logged(course.plan.beams[:1], Faults(gantry_offset_deg=30)) + logged(course.plan.beams[1:])
    assert figures(fraction_dose(prepared, course.plan, fields).change) == whole_change(course, fields)


def test_each_finding_gets_its_own_beams_share(course, prepared):
    first, second, *rest = course.plan.beams
    fields = logged([first], Faults(mu_scale=1.1), alone=True) + logged(rest)
    record = fraction_dose(prepared, course.plan, fields)
    effects = {each.key: each.effect and each.effect.mean_percent for each in record.fields}
    first_percent, second_percent = (
        100 * beam.dose_gy / sum(b.dose_gy for b in course.plan.beams) for beam in (first, second)
    )
    assert (effects.pop("field 3"), effects.pop("field 4")) == (None, None)
    assert effects == pytest.approx({"field 1": first_percent / 10, "": -second_percent}, rel=0.02)
    assert target(record.change)[0] == pytest.approx(effects["field 1"] + effects[""], abs=0.05)
    logged_percent = 100 * record.logged_change_gy / record.logged_gy
    assert logged_percent == pytest.approx(10 * first_percent / (100 - second_percent), rel=0.02)
    change, total = fraction_volume(prepared, course.plan, fields)
    in_target = course.structures[0].dvh(total).mean_gy
    assert (
        in_target == pytest.approx(2 * (1 + target(record.change)[0] / 100), rel=0.005)
        and change.gy.min() < -0.4
    )


def test_interrupted_resumed_and_repeated_beams_add_up(course, prepared):
    first, *rest = course.plan.beams
    start, end = logged([first], Faults(stop_at=0.4)), logged([first], Faults(start_at=0.4))

    def mean_percent(fields, **options):
        return target(fraction_dose(prepared, course.plan, fields, **options).change)[0]

    missed = mean_percent(logged(rest))
    assert mean_percent(start + end + logged(rest)) == pytest.approx(0, abs=0.05)
    assert mean_percent(start + logged(rest)) + mean_percent(end + logged(rest)) == pytest.approx(
        missed, abs=0.1
    )
    assert mean_percent(logged([first, first, *rest])) == pytest.approx(-missed, abs=0.1)
    assert mean_percent(logged([first]), extra=True) == pytest.approx(-missed, abs=0.1)


def test_what_no_log_shows_is_taken_as_planned_and_named(course, prepared):
    first, _, *rest = course.plan.beams
    (part,) = logged([first], Faults(stop_at=0.4))
    cut = replace(part, field=replace(part.field, interrupted=False, truncated=True))
    record = fraction_dose(prepared, course.plan, [cut, *logged(rest)], unlogged=[2])
    assert target(record.change) == pytest.approx((0, 0), abs=0.05)
    assert record.unassessed == (
        "Beam 2 has no log, and is taken as planned.",
        "The log of beam 1 ends before the beam does.",
    )
    assert "do not show all" in course_dose(prepared.basis, [record]).sentence


@pytest.mark.parametrize(("turn_deg", "moves"), [(2, False), (20, True)])
def test_a_couch_turned_a_little_has_only_lined_the_patient_up(course, prepared, turn_deg, moves):
    fields = logged(course.plan.beams, Faults(couch_offset_deg=turn_deg))
    assert (abs(fraction_volume(prepared, course.plan, fields)[0].gy).max() > 0.05) == moves


def test_the_wrong_energy_changes_the_dose(course, prepared):
    fields = [replace(each, field=replace(each.field, energy="10X")) for each in logged(course.plan.beams)]
    assert 4 < target(fraction_dose(prepared, course.plan, fields).change)[0] < 12


def test_the_course_so_far_and_if_the_fault_stays(course, prepared):
    deliveries = [
        logged(course.plan.beams, faults)
        for faults in (CLEAN, Faults(leaf_offsets_mm={(0, 30): -3}), OPEN_BANK)
    ]
    clean, leaf, bank = deliveries
    records = [fraction_dose(prepared, course.plan, fields) for fields in deliveries]
    result = course_dose(prepared.basis, records)
    assert (result.fractions_given, result.fractions_planned, result.fraction) == (3, 5, records[-1].change)
    assert figures(result.so_far) == whole_change(course, clean, leaf, bank)
    assert figures(result.if_it_stays) == whole_change(course, clean, leaf, bank, bank, bank)
    assert figures(result.if_put_right) == whole_change(course, clean, leaf, bank, clean, clean)
    assert "After 3 of 5 fractions" in result.sentence and "if it is put right" in result.sentence
    assert course_dose(prepared.basis, records[-1:]).if_it_stays == records[-1].change
    curve = curves(prepared.basis, records[-1:])[0]
    planned_gy, delivered_gy = (
        np.trapezoid(each, curve.dose_gy) / 100 for each in (curve.planned_percent, curve.delivered_percent)
    )
    assert (planned_gy, 100 * (delivered_gy / planned_gy - 1)) == pytest.approx(
        (2, target(result.fraction)[0]), abs=0.1
    )


def test_missed_made_up_repeated_and_surplus_deliveries_in_a_course(course, prepared):
    beams = course.plan.beams
    clean, lacking, only = (
        fraction_dose(prepared, course.plan, logged(some)) for some in (beams, beams[1:], beams[:1])
    )
    repeat = fraction_dose(prepared, course.plan, logged(beams[:1]), extra=True)
    share = -target(lacking.change)[0]

    def after(*records):
        result = course_dose(prepared.basis, records)
        return result.fractions_given, result.is_make_up, pytest.approx(target(result.so_far)[0], abs=0.15)

    assert after(clean, lacking) == (2, False, -share / 2)
    assert after(lacking, lacking) == (2, False, -share)
    assert after(only, only) == (2, False, share - 100)
    assert after(clean, lacking, only) == (2, True, 0)
    assert course_dose(prepared.basis, [lacking, clean, only]).fraction.level == "within"
    assert after(clean, repeat) == (1, False, share)
    assert after(*[clean] * 6) == (5, False, 20)
    assert "beyond the planned course" in course_dose(prepared.basis, [clean] * 6).sentence


def test_each_fraction_group_is_held_against_its_own_dose(case, recalculated):
    beams = tuple(
        replace(beam, other_groups=(BeamInGroup(2, 2 * beam.delivery.total_mu),)) for beam in case.plan.beams
    )
    plan = replace(case.plan, beams=beams, fractions_by_group={1: 3, 2: 1})
    prepared = prepare(recalculated(case, plan=plan))
    assert prepared.basis.prescription_gy == pytest.approx({1: 2, 2: 4})
    boost = fraction_dose(prepared, plan, logged([beam.in_group(2) for beam in beams], Faults(mu_scale=1.05)))
    result = course_dose(prepared.basis, [fraction_dose(prepared, plan, logged(beams)), boost])
    means = [target(each)[0] for each in (result.fraction, result.so_far, result.if_it_stays)]
    assert boost.groups == (2,) and means == pytest.approx([5, 5 * 4 / 6, 5 * 4 / 10], abs=0.06)


@pytest.mark.parametrize(
    ("technique", "mlc"), [("sliding_window", "hd120"), ("vmat", "millennium120"), ("vmat", "agility")]
)
def test_dynalogs_and_trfs(technique, mlc):
    case = simulate_case(beam=shipped_beam("6X", mlc), technique=technique)
    prepared = prepare(recalculate(case.plan, case.anatomy, choose_beams(case.plan)))
    for faults in (CLEAN, OPEN_BANK):
        fields = logged(case.plan.beams, faults)
        files = [
            trf_files([each.field], AT) if mlc == "agility" else dynalog_files(case.plan, each.field, AT)
            for each in fields
        ]
        read = [
            replace(each, field=parse_log(own).fields[0]) for each, own in zip(fields, files, strict=True)
        ]
        from_files, direct = (fraction_dose(prepared, case.plan, each) for each in (read, fields))
        assert target(from_files.change)[0] == pytest.approx(target(direct.change)[0], abs=0.3)
        assert (target(direct.change)[0] > 1) == (faults is OPEN_BANK) and not from_files.unassessed


def test_a_dynamic_wedge_counts_only_when_it_is_the_wrong_one(recalculated):
    case = simulate_case()
    beam = replace(case.plan.beams[0], modifiers=("dynamic wedge",), dynamic_wedge=DynamicWedge(45, 0))
    plan = replace(case.plan, beams=(beam,))
    prepared = prepare(recalculated(case, plan=plan, planned=None))

    def mean_percent(delivery):
        return target(fraction_dose(prepared, plan, logged([replace(beam, delivery=delivery)])).change)[0]

    # The linac's own table differs a little from the model.
    assert mean_percent(with_sweep(beam.delivery, DynamicWedge(46.5, 0), "6X")) == pytest.approx(0, abs=0.1)
    assert mean_percent(with_sweep(beam.delivery, DynamicWedge(15, 0), "6X")) > 5
    assert mean_percent(beam.delivery) > 8


def test_a_trf_shows_a_motorised_wedge_that_stayed_out():
    wedge = WedgeModel(name="motorised", angle_deg=60, positions_mm=(-200, 200), transmission=(0.25, 0.25))
    model = shipped_beam("6X", "agility").model_copy(update={"wedges": (wedge,)})
    case = simulate_case(beam=model)
    delivery = replace(case.plan.beams[0].delivery.at(np.array([0, 0.5, 0.5, 1])), wedge_in=np.arange(4) < 2)
    beam = replace(
        case.plan.beams[0], delivery=delivery, modifiers=("wedge",), wedge=Wedge("motorised", "", 60, 0)
    )
    plan = replace(case.plan, beams=(beam,))
    prepared = prepare(recalculate(plan, case.anatomy, choose_beams(plan, [model])))
    found = []
    for given in (delivery, replace(delivery, wedge_in=np.zeros(4, bool))):
        (field,) = parse_log(trf_files([logged([replace(beam, delivery=given)])[0].field], AT)).fields
        found.append(target(fraction_dose(prepared, plan, [LoggedField("", 1, field)]).change)[0])
    assert found == pytest.approx([0, 100 / (0.5 + 0.5 * 0.25) - 100], abs=0.6)


def test_a_fraction_stays_under_20_kb_with_very_many_structures(case, recalculated):
    rng, shape, regions = np.random.default_rng(0), case.anatomy.grid.shape, []
    for number, (z, y, x) in enumerate(rng.integers((5, 15, 15), (30, 35, 50), (80, 3))):
        mask = np.zeros(shape, bool)
        mask[z : z + 8, y : y + 8, x : x + 8] = True
        regions.append(Region.of(f"An organ with a long name {number}", mask))
    prepared = prepare(
        recalculated(case, anatomy=replace(case.anatomy, regions=(*case.anatomy.regions, *regions)))
    )
    record = fraction_dose(prepared, case.plan, logged(case.plan.beams, OPEN_BANK, alone=True))
    assert len(record.model_dump_json()) < 20_000
    assert len(record.change.structures) == 60 and "coolest organs" in prepared.basis.notes[-1]


def test_the_prepared_patient_keeps_the_plans_beams_and_not_its_patient(course):
    first, *rest = course.plan.beams
    extras = {
        "wedge": Wedge("physical", "W30", 30, 0),
        "boluses": (3,),
        "other_groups": (BeamInGroup(2, 50, 0.4),),
    }
    plan = replace(course.plan, beams=(replace(first, dynamic_wedge=DynamicWedge(45, 0), **extras), *rest))
    read = Prepared.from_bytes(prepare(replace(course, plan=plan)).to_bytes()).plan
    assert (read.fingerprint, read.patient_id, read.patient_name) == (plan.fingerprint, "", "")
    assert vars(read.beams[0]) | {"delivery": None} == vars(plan.beams[0]) | {"delivery": None}


@pytest.mark.parametrize("has_leaves", [False, True])
def test_an_agilitys_leaves_stand_in_for_the_x_jaws_of_its_plan(case, has_leaves):
    def field(leaves_mm, x_jaws_mm):
        bank_mm = np.full((2, 80), leaves_mm)
        layers = (LeafLayer(MLCS["agility"].boundaries_mm[0], -bank_mm, bank_mm),) * bool(leaves_mm)
        jaws_mm = np.tile([-x_jaws_mm, x_jaws_mm, -25.0, 25], (2, 1))
        beam = case.plan.beams[0]
        return replace(
            beam, delivery=replace(beam.delivery.at(np.array([0, 28])), layers=layers, jaws_mm=jaws_mm)
        )

    plan = replace(case.plan, beams=(field(150.0 * has_leaves, 25),))
    prepared = prepare(recalculate(plan, case.anatomy, choose_beams(plan)))
    record = fraction_dose(prepared, plan, logged([field(25.0, 200)]))
    assert target(record.change) == pytest.approx((0, 0), abs=0.1)


def test_a_fraction_group_that_treats_another_place_gets_a_target_there(case, recalculated):
    boost = replace(case.plan.beams[0], number=5, fraction_group=2, isocentre_mm=(-45, -5, 0))
    plan = replace(case.plan, beams=(*case.plan.beams, boost), fractions_by_group={1: 20, 2: 1})
    prepared = prepare(recalculated(case, plan=plan, planned=None))
    change = fraction_dose(prepared, plan, logged([boost], Faults(mu_scale=1.05))).change
    assert change.target == "Above half the maximum of fraction group 2"
    assert (change.mean_percent, change.d95_percent) == pytest.approx((5, 5), abs=0.1)
