import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from ml_engine.delivery.model import BeamInGroup, DosePoint
from ml_engine.dose_check.beam_choice import choose_beams
from ml_engine.dose_check.plan_check import check_plan, gamma_of
from ml_engine.dose_check.recalculation import recalculate
from ml_engine.dose_check.results import GammaOptions, PlanCheck, PlanLimits
from ml_engine.dose_check.structures import HIGH_DOSE
from ml_engine.patient.anatomy import Region
from ml_engine.patient.dose import Dose
from ml_engine.planning.dvh_goals import parse_goals
from ml_engine.simulation.dose_case import simulate_case


def codes(check):
    return {finding.code for finding in check.findings}


def scaled(dose, factor):
    return Dose(dose.gy * np.float32(factor), dose.grid)


def with_each_beam(plan, change):
    return replace(plan, beams=tuple(replace(beam, **change(beam)) for beam in plan.beams))


def test_a_right_plan_passes(course):
    check = check_plan(course)
    assert (check.verdict, check.findings, check.fractions, check.prescription_gy) == ("passed", (), 5, 10)
    assert [each.pass_rate for each in check.gammas] == [100] * 4
    assert abs(check.target_difference_percent) < 0.05
    target = check.structures[0]
    assert (target.name, target.limit_percent, target.in_lung) == ("PTV", 3, False)
    assert target.recalculated.mean_gy == pytest.approx(10, abs=0.03)
    assert [(round(beam.difference_percent), beam.limit_percent) for beam in check.beams] == [(0, 5)] * 4
    assert PlanCheck.model_validate_json(check.model_dump_json()) == check


@pytest.mark.parametrize(
    ("fault", "code"),
    [("high", "target_mean"), ("energy", "target_mean"), ("lung_as_water", "gamma"), ("isocentre", "shift")],
)
def test_a_planned_dose_made_wrong_on_purpose_fails(recalculated, fault, code):
    check = check_plan(recalculated(simulate_case(fault=fault)))
    assert check.verdict == "action" and (code, "action") in [(f.code, f.level) for f in check.findings]
    if fault == "high":
        assert check.target_difference_percent == pytest.approx(100 / 1.05 - 100, abs=0.05)
        assert (check.gammas[-1].factor, check.gammas[-1].pass_rate) == pytest.approx((1.05, 100), abs=0.002)
    if fault == "isocentre":
        assert check.shift_mm == pytest.approx((-3, 0, 0), abs=0.3)
    if fault == "lung_as_water":
        assert (check.structures[0].in_lung, check.structures[0].limit_percent) == (True, 5)
        assert (check.beams[0].in_lung, check.beams[0].limit_percent) == (True, 7)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "unverified"), (1.06, "unverified"), (1.09, "action")])
def test_a_generic_beam_reports_only_gross_errors_and_never_verifies(case, recalculated, factor, verdict):
    check = check_plan(recalculated(case, commissioned=False, planned=scaled(case.planned, factor)))
    assert check.verdict == verdict and codes(check) == ({"target_mean"} if verdict == "action" else set())
    assert "not commissioned" in check.notes[0]


def test_one_generic_energy_keeps_the_whole_plan_from_being_verified(case, course):
    plan = with_each_beam(case.plan, lambda beam: {"energy": "10X" if beam.number == 2 else "6X"})
    beams = choose_beams(plan, [course.beams.models[1]])
    assert not beams.is_commissioned and [one.energy for one in beams.models.values()] == [
        "6X",
        "10X",
        "6X",
        "6X",
    ]


@pytest.mark.parametrize(
    ("states_mode", "rate", "energy"),
    [(False, 1400, "6FFF"), (False, 520, "6X"), (False, None, "6X"), (True, 1400, "6X")],
)
def test_name_and_dose_rate_tell_fff_only_where_the_plan_is_silent(case, states_mode, rate, energy):
    facts = {"machine_name": "VersaFFF", "states_fluence_mode": states_mode, "dose_rate_mu_per_min": rate}
    plan = with_each_beam(case.plan, lambda _: facts)
    beams = choose_beams(plan)
    assert beams.models[1].energy == energy
    assert any("machine's name" in note for note in beams.notes) != states_mode


@pytest.mark.parametrize(("fractions", "factor", "held"), [(6, 1, 5), (5, 0.2, 1)])
def test_a_wrong_number_of_fractions_fails_and_is_named(case, recalculated, fractions, factor, held):
    plan = replace(case.plan, fractions_by_group={1: fractions})
    check = check_plan(recalculated(case, plan=plan, planned=scaled(case.planned, factor)))
    assert check.verdict == "action"
    assert any(
        f"has {fractions} fractions, and the planned dose is about that of {held}" in n for n in check.notes
    )


def test_fraction_groups_add_up_to_the_course(case, course, recalculated):
    plan = with_each_beam(
        case.plan, lambda beam: {"other_groups": (BeamInGroup(2, 2 * beam.delivery.total_mu),)}
    )
    both = recalculated(case, plan=replace(plan, fractions_by_group={1: 1, 2: 2}))
    assert both.dose.gy == pytest.approx(course.dose.gy, abs=1e-3)
    assert check_plan(both).fractions == 3


def test_a_target_of_another_plan_is_not_judged(case, recalculated):
    mask = np.zeros(case.anatomy.grid.shape, bool)
    mask[2:8, 25:31, 10:16] = True
    regions = (Region.of("PTV other", mask), *case.anatomy.regions[1:])
    check = check_plan(recalculated(case, anatomy=replace(case.anatomy, regions=regions)))
    high, other = check.structures[:2]
    assert (high.name, high.limit_percent, other.name, other.limit_percent) == (
        HIGH_DOSE,
        3,
        "PTV other",
        None,
    )
    above_half = np.count_nonzero(case.planned.gy > case.planned.gy.max() / 2) * 2.5**3 / 1000
    assert high.volume_cc == pytest.approx(above_half, rel=0.01) and check.verdict == "passed"


def test_a_planned_dose_that_covers_half_the_target_cannot_pass(case, recalculated):
    box = (slice(0, 21), slice(0, 57), slice(0, 73))
    check = check_plan(recalculated(case, planned=Dose(case.planned.gy[box], case.planned.grid.crop(box))))
    assert check.gamma_pass_rate == 100 and check.verdict == "tolerance" and codes(check) == {"coverage"}


def test_one_beams_wrong_mu_show_at_its_point(case, recalculated):
    def wrong(beam):
        return {
            "delivery": beam.delivery.scaled_to(beam.delivery.total_mu * (1.08 if beam.number == 3 else 1))
        }

    check = check_plan(recalculated(case, plan=with_each_beam(case.plan, wrong)))
    assert [(each.code, each.subject) for each in check.findings if each.level == "action"] == [
        ("beam_point", "3")
    ]
    assert check.beams[2].difference_percent == pytest.approx(8, abs=0.2)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"dose_gy": 0.3}, "add up to 6.00 Gy"),
        ({"dose_gy": 0.51}, "shares out its dose by MU"),
        ({"dose_point": DosePoint((0, -300, 0))}, "outside the body"),
        ({"dose_point": DosePoint((0, -63, 0))}, "of the skin"),
        ({"dose_point": DosePoint((-50, 0, 0))}, "outside the high dose"),
        ({"dose_point": None}, "states no dose at a point"),
    ],
)
def test_a_beam_dose_that_is_no_dose_at_a_good_point_is_not_judged(course, change, reason):
    check = check_plan(replace(course, plan=with_each_beam(course.plan, lambda _: change)))
    assert check.verdict == "passed" and any(reason in beam.not_judged for beam in check.beams)


def test_goals_are_held_against_both_doses(case, recalculated):
    goals = parse_goals(
        "PTV: Dmean >= 10.1 Gy\nptv: Dmean > 10.35 Gy\nSpinal*: Dmean < 0.01 Gy\nHeart: Dmax < 1 Gy"
    )
    course = recalculated(case, planned=scaled(case.planned, 1.04))
    check = check_plan(course, PlanLimits(target_percent=3), goals)
    assert [(each.planned_met, each.recalculated_met) for each in check.goals] == [
        (True, False),
        (True, False),
        (False, False),
    ]
    # The first is missed by less than two engines may differ, and the third is the planner's own choice.
    assert [each.subject for each in check.findings if each.code == "goal"] == ["PTV: Dmean > 10.35 Gy"]


def test_gamma_leaves_out_the_skin_and_takes_other_criteria(course):
    depth_mm = 65 + course.grid.axis_mm(1)[:, None] / np.sqrt(
        1 - (course.grid.axis_mm(2) / 85).clip(-0.9, 0.9) ** 2
    )
    wrong_skin = replace(course, dose=Dose(course.dose.gy * np.where(depth_mm < 1.5, 2, 1), course.grid))
    figure, values = gamma_of(wrong_skin, GammaOptions())
    assert figure.pass_rate == 100 and figure.points == np.count_nonzero(~np.isnan(values))
    assert (
        np.isnan(values[:, depth_mm < 4]).all()
        and not np.isnan(values[:, (depth_mm > 6) & (depth_mm < 9)]).all()
    )
    high = replace(course, dose=scaled(course.dose, 1.025))
    rates = [gamma_of(high, each)[0].pass_rate for each in (GammaOptions(), GammaOptions(dose_percent=2))]
    assert rates[0] == 100 > rates[1]


def test_the_gap_sensitivity_is_that_of_a_whole_calculation(case, course):
    model = course.beams.models[1]
    wider = choose_beams(case.plan, [model.with_leaves(gap_mm=model.leaves.gap_mm + 0.5)])
    whole = check_plan(recalculate(case.plan, case.anatomy, wider, planned=course.dose))
    # A window of 19 mm at its widest gains more than 0.5 in 19.
    assert (
        2
        < check_plan(course).gap_sensitivity_percent
        == pytest.approx(whole.target_difference_percent, abs=0.1)
    )


def test_the_site_can_import_the_light_modules():
    modules = ", ".join(f"ml_engine.dose_check.{name}" for name in ("results", "course", "beam_choice"))
    code = f"import sys, {modules}; print(*{{'numba', 'scipy', 'pydicom'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
