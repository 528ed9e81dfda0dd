"""The search for angles and arcs, on simulated cases."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml_engine.errors import InputError
from ml_engine.planning.assessment import assess
from ml_engine.planning.dvh_goals import GoalResult, parse_goal, parse_goals
from ml_engine.planning.fields import gantry_angles, geometry_from
from ml_engine.planning.notation import written
from ml_engine.planning.resolution import with_goals
from ml_engine.planning.summary import DoseSummary
from ml_engine.progress import silent
from ml_engine.voltron import physics, search, trials
from ml_engine.voltron.equipment import GENERIC
from ml_engine.voltron.geometry import equispaced, parse_geometry
from ml_engine.voltron.predict import predict
from ml_engine.voltron.search import BEAMS, PIECES, suggest_geometry
from ml_engine.voltron.trials import FullPlan, RoughPlans

GOAL = parse_goal("Cord: Dmax < 20 Gy")


def summary_of(case, fields):
    return assess(case, predict(case, fields).dose_gy)[1]


def turn_deg(fields):
    return sum(each.arc_deg for each in fields)


def searched(case, count, arcs, rough_cost, full_plan, plans=6):
    """A search in which functions of the fields stand in for the plans. Returns its answer and those in full."""
    checked = []

    class Rough:
        has_time, full_plans_left = True, plans

        def __init__(self, case, candidates, *_):
            self.candidates, self.costs = candidates, {}

        def cost(self, chosen):
            if chosen not in self.costs:
                self.costs[chosen] = rough_cost([self.candidates[n] for n in sorted(chosen)])
            return self.costs[chosen]

    def planned(case, fields, *_):
        checked.append(full_plan(fields))
        return checked[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "RoughPlans", Rough)
        patch.setattr(FullPlan, "of", planned)
        return suggest_geometry(case, count, arcs), checked


def plan_of(fields, cost, unscaled_cost=None, cord_gy=10):
    summary = DoseSummary([], 0, None, {}, cost, [GoalResult(goal=GOAL, value=cord_gy)])
    return FullPlan(fields, summary, unscaled_cost)


@pytest.fixture
def hurried(monkeypatch):
    """As little work as the largest case gets, on a sample that suits the smallest."""
    for name, value in {"WORK": 0, "LEAST_ROUGH_WORK": 10e6, "MOST_POINTS": 4000}.items():
        monkeypatch.setattr(trials, name, value)
    monkeypatch.setattr(physics, "MOST_POINTS", 8000)


def test_suggested_beams_beat_equispaced_ones_and_keep_out_of_the_cord(case, hurried):
    heard = []
    found = suggest_geometry(case, 2, progress=lambda share, _: heard.append(share))
    ours, usual = summary_of(case, found), summary_of(case, equispaced(2))
    assert len(gantry_angles(found)) == 2
    assert ours.cost < 0.7 * usual.cost
    assert ours.histograms[1].near_max_gy < 25 < usual.histograms[1].near_max_gy
    assert np.diff(heard).min() > -1e-9 and 0.9 < heard[-1] <= 1


def test_a_suggested_arc_ranks_with_a_full_one(case, hurried):
    (found,) = suggest_geometry(case, 1, arcs=True)
    assert 90 < found.arc_deg < 330
    assert summary_of(case, [found]).cost <= 1.05 * summary_of(case, parse_geometry("Full arc")).cost


def test_a_full_plan_has_the_figures_that_the_ranking_shows(case):
    fields = parse_geometry("0 120")
    plan, prediction = FullPlan.of(case, fields, GENERIC, silent), predict(case, fields)
    assert plan.summary == assess(case, prediction.dose_gy)[1]
    assert plan.unscaled_cost == sum(prediction.goal_costs) < plan.summary.cost

    rough = RoughPlans(case, BEAMS, fields, GENERIC, silent)
    between = np.sqrt(plan.unscaled_cost * plan.summary.cost)
    assert rough.cost(frozenset((0, 12))) == pytest.approx(between, rel=0.3)


def test_the_answers_prediction_takes_the_plan_that_the_search_made(case, hurried, monkeypatch):
    made = {}
    found = suggest_geometry(case, 1, made=made)
    afresh_gy = predict(case, found).dose_gy
    monkeypatch.delattr(physics, "dose_of_sectors")
    assert np.array_equal(predict(case, found, made=made).dose_gy, afresh_gy)


def test_a_larger_task_gets_fewer_full_plans(case):
    def plans(case, text):
        rough = RoughPlans(case, PIECES, parse_geometry(text), GENERIC, silent)
        rough.cost(frozenset((0, 8, 16)))
        return rough.full_plans_left

    many_arcs = "181:179 181:179@10 181:179@20"
    assert plans(case, "C0") == 6 > plans(with_goals(case, parse_goals(str(GOAL))), many_arcs) >= 2


@given(st.integers(1, 18), st.integers(2, 6), st.integers(0, 99))
def test_however_wrong_the_rough_plans_no_beams_are_worse_than_equispaced(case, count, plans, seed):
    cost = partial(np.random.default_rng(seed).uniform, 1, 2)
    found, checked = searched(
        case, count, False, lambda _: cost(), lambda f: plan_of(f, cost(), cost()), plans
    )
    (answer,), usual = [each for each in checked if each.fields == found], checked[0]
    assert len(gantry_angles(found)) == count and len(checked) == plans
    assert usual.fields == geometry_from(equispaced(count))
    admitted = [each.summary.cost for each in checked if each.unscaled_cost <= usual.unscaled_cost]
    assert answer.unscaled_cost <= usual.unscaled_cost and answer.summary.cost == min(admitted)


@given(st.integers(1, 3), st.integers(2, 6), st.integers(0, 99))
def test_however_wrong_the_rough_plans_arcs_lose_at_most_5_percent(case, count, plans, seed):
    cost = partial(np.random.default_rng(seed).uniform, 1, 1.12)
    found, checked = searched(case, count, True, lambda _: cost(), lambda f: plan_of(f, cost()), plans)
    costs = {each.fields: each.summary.cost for each in checked}
    assert len(found) == count and len(checked) <= plans
    assert turn_deg(found) == 358 or costs[found] <= 1.05 * costs[checked[0].fields]
    assert all(turn_deg(each.fields) == 358 for each in checked[:1])
    assert all(0 < (each.gantry_deg - 180) % 360 < 360 - each.arc_deg for each in found)  # none passes 180°


def test_beams_descend_to_the_best_angles(case):
    def cost(fields):
        return 10 + sum(min(abs(each.gantry_deg - best) for each in fields) for best in (30, 130, 280))

    assert written(searched(case, 3, False, cost, lambda f: plan_of(f, cost(f)))[0]) == "30 130 280"


@pytest.mark.parametrize(("count", "best"), [(1, "240:120"), (2, "60:120 240:300")])
def test_arcs_keep_the_spans_that_matter(case, count, best):
    def cost(fields):
        lit = [
            any((angle - each.gantry_deg) % 360 < each.arc_deg for each in fields)
            for angle in (250, 290, 70, 110)
        ]
        return 1 + lit.count(False)

    assert written(searched(case, count, True, cost, lambda f: plan_of(f, cost(f)))[0]) == best


def test_a_met_goal_counts_for_more_than_a_low_cost(case):
    asked, usual = replace(case, dvh_goals=(GOAL,)), geometry_from(equispaced(5))

    def dear_rivals_meet(fields):
        return plan_of(fields, 1, cord_gy=25) if fields == usual else plan_of(fields, 2)

    def cheap_rivals_miss(fields):
        return (
            plan_of(fields, 2)
            if fields == usual or turn_deg(fields) == 358
            else plan_of(fields, 1, cord_gy=25)
        )

    assert searched(asked, 5, False, len, dear_rivals_meet)[0] != usual
    assert searched(asked, 5, False, len, cheap_rivals_miss)[0] == usual
    assert written(searched(asked, 1, True, len, cheap_rivals_miss)[0]) == "181:179"


@pytest.mark.parametrize(
    ("count", "arcs", "reason"),
    [(0, False, "18 beams, not 0"), (19, False, "not 19"), (4, True, "3 arcs, not 4")],
)
def test_a_count_outside_the_search_is_refused(case, count, arcs, reason):
    with pytest.raises(InputError, match=reason):
        suggest_geometry(case, count, arcs)
