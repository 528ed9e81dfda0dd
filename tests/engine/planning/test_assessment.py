from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_case, write_case
from ml_engine.patient.dose import Dose
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.assessment import assess
from ml_engine.planning.case import Structure
from ml_engine.planning.choices import RoiChoice
from ml_engine.planning.coverage import coverage_goal, stated_coverage_goal
from ml_engine.planning.dvh_goals import GoalResult, parse_goal, parse_goals
from ml_engine.planning.goals import goal_costs, make_case
from ml_engine.planning.names import standard_name
from ml_engine.planning.ranking import rank
from ml_engine.planning.resolution import with_goals
from ml_engine.planning.summary import summarise
from ml_engine.planning.templates import TEMPLATES, template_named
from ml_engine.simulation.phantoms import small_phantom

PHANTOM = small_phantom()
TARGET, CORD, _ = PHANTOM.structures


def asked(*lines, case=PHANTOM):
    return with_goals(case, map(parse_goal, lines), left_out=["CTV"])


def with_second_target(dose_gy):
    second = Structure("PTV_2", RoiRole.TARGET, np.roll(TARGET.mask, -10, 2) & ~TARGET.mask, dose_gy)
    return make_case(PHANTOM.hu, PHANTOM.spacing_mm, PHANTOM.origin_mm, (*PHANTOM.structures, second))


def dose(least_gy=55, most_gy=65, cord_gy=10):
    dose_gy = np.zeros(PHANTOM.hu.shape, np.float32)
    dose_gy[TARGET.mask] = np.linspace(least_gy, most_gy, TARGET.mask.sum())
    dose_gy[CORD.mask] = cord_gy
    return dose_gy


def test_patterns_and_shares_are_tied_to_each_structure():
    lines = "ptv*: D95% >= 95%", "Spinal_Cord: V50% < 1cc", "PTV: V100% > 90%"
    assert list(map(str, asked(*lines, case=with_second_target(40)).dvh_goals)) == [
        "PTV: D95% >= 57 Gy",
        "PTV_2: D95% >= 38 Gy",
        "Cord: V30Gy < 1 cc",
        "PTV: V60Gy > 90%",
    ]


def test_every_goal_is_met_missed_or_not_assessable_and_survives_an_archive():
    lines = (
        "PTV: D95% >= 50 Gy",
        "Cord: Dmean < 9 Gy",
        "Cord: D500cc > 1 Gy",
        "CTV: Dmin > 1 Gy",
        "Eye*: Dmax < 1 Gy",
    )
    case = asked(*lines)
    results = summarise(case, Dose(dose(), case.grid)).goals
    assert [each.status for each in results] == ["met", "missed", *["not assessable"] * 3]
    for result, reason in zip(results[2:], ("has only", "CTV is left out", "no such"), strict=True):
        assert reason in result.why
    assert read_case(write_case(case)).written_goals == parse_goals("\n".join(lines))


def test_a_goal_is_not_judged_on_the_part_of_a_structure_that_has_a_dose():
    dose_gy = dose()
    dose_gy[:3] = np.nan
    (result,) = summarise(asked("Cord: Dmax < 45 Gy"), Dose(dose_gy, PHANTOM.grid)).goals
    assert result.status == "not assessable"


def test_a_value_is_never_rounded_across_its_limit():
    goal = parse_goal("PTV: D95% >= 50 Gy")
    assert [GoalResult(goal=goal, value=gy).value_text for gy in (49.97, 50.002)] == ["49.97 Gy", "50.0 Gy"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["PTV: D2% < 64 Gy", "PTV: D2% > 61 Gy", "Cord: D95% > 1 Gy"], None),
        (["PTV: D99% >= 55 Gy", "PTV: D95% > 59 Gy"], "PTV: D95% >= 59 Gy"),
        (["PTV: V95% >= 98%"], "PTV: D98% >= 57 Gy"),
    ],
)
def test_the_coverage_goal(lines, expected):
    case = asked(*lines)
    assert str(coverage_goal(case)) == (expected or "PTV: D95% >= 60 Gy")
    assert bool(stated_coverage_goal(case)) == bool(expected)


@settings(max_examples=25)
@given(st.floats(35, 70), st.floats(0, 15), st.sampled_from(["D95% > 100%", "V60Gy >= 97%"]))
def test_the_figures_are_those_of_the_dose_that_is_returned(least_gy, spread_gy, floor):
    case, predicted_gy = asked(f"PTV: {floor}"), dose(least_gy, least_gy + spread_gy, 25)
    dose_gy, summary = assess(case, predicted_gy)
    assert summary.goals[0].status == "met"
    assert np.sort(dose_gy[TARGET.mask])[int(TARGET.mask.sum() * 0.04)] == pytest.approx(60, abs=0.4)
    assert np.allclose(dose_gy, predicted_gy * summary.scaling.factor)
    assert summary.cost == pytest.approx(sum(goal_costs(case, dose_gy)))
    assert replace(summary, scaling=None) == summarise(case, Dose(dose_gy, case.grid))


def test_an_unscaled_dose_is_left_as_it_is_and_still_says_how_it_covers():
    dose_gy, summary = assess(PHANTOM, dose(50, 60), normalise=False)
    assert np.array_equal(dose_gy, dose(50, 60))
    assert summary.scaling.text.startswith("The dose is not scaled: the D95% of PTV is 50.5 Gy.")
    assert "could not cover" in summary.scaling.text
    assert assess(PHANTOM, dose(0, 0))[1].scaling.factor == 1


def test_a_lax_floor_does_not_put_the_more_uniform_dose_last():
    case = asked("PTV: D95% >= 90%")
    uneven, even = (assess(case, each)[1] for each in (dose(54, 66), dose(59, 61)))
    assert even.histograms[0].d50_gy == pytest.approx(60, abs=0.01)
    assert rank([uneven, even])[0].index == 1


def test_targets_of_one_prescription_are_all_covered():
    case, dose_gy = with_second_target(60), dose(59, 61)
    dose_gy[case.structures[-1].mask] = 56
    scaling = assess(case, dose_gy)[1].scaling
    assert (scaling.goal.structure, scaling.factor) == ("PTV_2", pytest.approx(60 / 56, abs=1e-3))


def test_coverage_then_goals_then_cost_decide_and_near_ties_are_named():
    case = asked("Cord: Dmean < 15 Gy")
    doses = dose(40, 40), dose(59, 61, 18), dose(56, 66), dose(58, 62), dose(58, 62.1)
    places = rank([assess(case, each)[1] for each in doses])
    assert [(each.index, each.too_close) for each in places] == [
        (3, False),
        (4, True),
        (2, False),
        (1, False),
        (0, False),
    ]
    assert [each.why for each in places[2:]] == [
        "It costs more than the one above.",
        "It misses 1 more goal than the one above.",
        "It could not cover the target.",
    ]


def test_a_goal_missed_by_a_hair_does_not_part_two_geometries():
    case = asked("Cord: Dmean < 15 Gy")
    places = rank([assess(case, dose(cord_gy=gy), normalise=False)[1] for gy in (15.02, 14.98)])
    assert [(each.index, each.too_close) for each in places] == [(1, False), (0, True)]


def test_a_narrow_miss_gives_way_only_to_a_far_lower_cost():
    case = asked("Cord: Dmean < 15 Gy")
    doses = dose(55, 65), dose(59, 61, 15.05), dose(58.8, 61.2)
    places = rank([assess(case, each, normalise=False)[1] for each in doses])
    assert [(each.index, each.too_close) for each in places] == [(2, False), (1, False), (0, False)]
    assert places[1].why == "It misses 1 more goal than the one above, though narrowly."
    assert places[2].why == "The one above misses more goals, but by under 1%, and costs far less."


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        (
            "Parotid_L",
            ["Parotid_L", "LeftParotid", "Lt Parotid", "LParotid", "parotid gland (left)", "PAROTID-L"],
        ),
        ("SpinalCord", ["SpinalCord", "SPINAL CORD2", "Cord", "spinal_cord"]),
        ("Lungs", ["Lungs", "LUNGS-ITV's", "Total Lung", "Lungs - GTV", "Both lungs"]),
        ("OpticNrv_R", ["OpticNrv_R", "Rt Optic Nerve", "R_OptNerve"]),
        ("Femur_Head_L", ["Femur_Head_L", "Left femoral head", "FemHead_L"]),
        ("Bone_Mandible", ["Mandible"]),
        (
            "",
            ["Parotid_L-PTV", "SpinalCord_PRV05", "SpinalCord_05", "Cord+5", "Cord 5mm", "zRectum", "Lungs~"],
        ),
        ("", ["Rectal wall", "Gallbladder", "Vocal cord L", "Cord_L", "Heart_opt", "BRAIN - PTV", "Core"]),
    ],
)
def test_standard_names(expected, names):
    assert {name: standard_name(name) for name in names} == dict.fromkeys(names, expected)


def test_a_template_takes_the_cases_names_and_keeps_what_it_lacks():
    choices = [
        *(RoiChoice(f"PTV{gy}", RoiRole.TARGET, gy) for gy in (70, 56)),
        *(RoiChoice(name, RoiRole.OAR) for name in ("RightParotid", "Spinal Canal")),
    ]
    template = template_named("Head & Neck")
    lines = list(map(str, template.goals_for(choices)))
    assert lines[:7] == [
        "PTV70: D95% >= 100%",
        "PTV56: D95% >= 100%",
        "PTV70: D2% <= 110%",
        "Spinal Canal: D0.03cc < 50 Gy",
        "Brainstem: D0.03cc < 54 Gy",
        "Parotid_L: Dmean < 25 Gy",
        "RightParotid: Dmean < 25 Gy",
    ]
    assert (template.model_site, template.caution(choices)) == ("head-and-neck", "")
    assert "not meant for a prescription of 70 Gy" in TEMPLATES["brain"].caution(choices)
    assert "70 Gy in 20 fractions" in template.caution(choices, 20)
    assert not template.caution(choices, 33)
    with pytest.raises(InputError, match="choose from head-and-neck"):
        template_named("liver")


@pytest.mark.parametrize("key", TEMPLATES)
def test_a_template_finds_each_organ_under_its_own_name(key):
    template = TEMPLATES[key]
    choices = [RoiChoice(name.upper(), RoiRole.OAR) for name in template.organs]
    goals = template.goals_for(choices)
    assert len(goals) == sum(map(len, template.organs.values()))
    assert key == "tg119" or {goal.structure for goal in goals} == {each.name for each in choices}
