from dataclasses import replace

import numpy as np
import pytest

from ml_engine.bundles import Bundle
from ml_engine.dose_check.results import PlanCheck
from ml_engine.gpr.clinic import TriageGoal, train_clinic
from ml_engine.gpr.figures import FIGURES, on_offer
from ml_engine.gpr.predict import Predictor
from ml_engine.gpr.ranges import TrainingRanges
from ml_engine.gpr.recipes import RECIPES
from ml_engine.gpr.simulated import with_figures

AIM = TriageGoal("EPID", "2%/2mm")
QUICK = replace(RECIPES["fine-tune"], folds=2, epochs=1)
GAMMA = "dose_gamma_pass_rate"


def trained(examples, rates, gammas):
    given = [
        with_figures(replace(one, rates={AIM.criteria: rate}, delivered=()), {GAMMA: gamma})
        for one, rate, gamma in zip(examples, rates, gammas, strict=True)
    ]
    return Bundle.from_files(train_clinic(given, AIM, QUICK).to_files())


def predicted(model, field, *figures):
    features = [replace(field, figures=one).features for one in figures]
    return Predictor(model).rates([field.input()] * len(figures), features)[:, 0]


def test_the_figures_are_those_of_a_dose_check():
    check = PlanCheck(verdict="passed", sentence="", is_commissioned=True, fractions=1, prescription_gy=2)
    assert check.features.keys() == FIGURES.keys()


def test_a_figure_that_tells_is_used_and_then_needed(examples):
    gammas = np.random.default_rng(0).choice([93.0, 99.0, 99.5], len(examples))
    model, field = trained(examples, gammas, gammas), examples[0].planned[0]
    assert model.card.config["figures"] == {GAMMA: 99.0}
    low, usual, missing, null = predicted(model, field, {GAMMA: 93}, {GAMMA: 99}, {}, {GAMMA: None})
    assert low + 2 < usual == missing == null
    ranges = TrainingRanges(**model.card.input_ranges)
    assert not ranges.outside(replace(field, figures={GAMMA: 99}))
    for figures, words in (({}, "needs"), ({GAMMA: None}, "needs"), ({GAMMA: 90}, "is 90, outside the 92")):
        assert words in ranges.outside(replace(field, figures=figures))


def test_a_figure_that_says_nothing_is_left_out(examples):
    gammas = np.random.default_rng(0).uniform(90, 100, len(examples))
    model = trained(examples, [one.rates[AIM.criteria] for one in examples], gammas)
    assert model.card.metrics["figures"] and not model.card.config["figures"]
    assert GAMMA not in model.card.config["features"]
    assert not TrainingRanges(**model.card.input_ranges).outside(examples[0].planned[0])


@pytest.mark.parametrize("lacking, is_offered", [(range(25), True), (range(64, 70), False)])
def test_a_figure_is_offered_only_if_new_plans_will_have_it(examples, lacking, is_offered):
    given = [with_figures(one, {} if n in lacking else {GAMMA: n}) for n, one in enumerate(examples)]
    assert on_offer(given[::-1]) == ({GAMMA: 47} if is_offered else {})
