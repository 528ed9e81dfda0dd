from dataclasses import replace

import numpy as np
import pytest
import torch

from ml_engine.bundles import Bundle
from ml_engine.criteria import LABELS
from ml_engine.errors import InputError
from ml_engine.gpr.examples import rate_table
from ml_engine.gpr.inputs import field_input
from ml_engine.gpr.network import FULL_WIDTH, FieldTensors, PassRateNet
from ml_engine.gpr.predict import STARTER, Predictor, starter, stored_network
from ml_engine.gpr.starter import TEST_SEEDS, against_median, held_out
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.plans import simulate_plan
from ml_engine.simulation.portal import TYPICAL, Portal, measure
from qaplatform.cli import main

BEAM = simulate_plan(5, "vmat", complexity=0.2, size_mm=90).beams[0]


@pytest.fixture(scope="module")
def predictor():
    return Predictor(starter())


def test_the_network_is_the_published_one():
    layers = list(PassRateNet(FULL_WIDTH).modules())
    convolutions = [layer.out_channels for layer in layers if isinstance(layer, torch.nn.Conv2d)]
    dense = [
        (layer.in_features, layer.out_features) for layer in layers if isinstance(layer, torch.nn.Linear)
    ]
    assert convolutions == [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6
    assert len(dense) == 4 and dense[2][1] == 99 and dense[3] == (100, 4)


@pytest.mark.parametrize("use_mu", [False, True])
def test_mu_counts_only_when_asked_for(use_mu):
    network, images = PassRateNet(2, use_mu=use_mu).eval(), torch.rand(1, 3, 256, 256)
    assert torch.equal(network(images, torch.zeros(1)), network(images, torch.ones(1))) != use_mu


def test_the_starter_is_small_and_marked_simulated():
    assert starter().card.simulated
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 3e6


def test_the_starter_beats_the_median_on_held_out_plans(predictor):
    examples = held_out(100, fault_share=0)
    predicted = predictor.rates([example.planned[0].input() for example in examples])
    report = against_median(predicted, rate_table(examples, LABELS))
    # Most fields pass 3% almost everywhere, so there the median is hard to beat.
    assert all(row["ratio"] <= (0.6 if label == "2%/2mm" else 0.85) for label, row in report.items()), report
    assert 98 < report["3%/3mm"]["mean"] < 99.7 and 90 < report["2%/2mm"]["mean"] < 97
    assert (predicted[:, [1, 2]] <= predicted[:, [0]]).all() and (
        predicted[:, [3]] <= predicted[:, [1, 2]]
    ).all()


def test_many_mu_alone_do_not_fail_a_field(predictor):
    """A slit of 18 mm crosses the field, so each point is lit for a small share of the MU."""
    patterns = [simulate_plan(TEST_SEEDS + n, "sweeping_gap", complexity=0.4, size_mm=140) for n in range(3)]
    inputs = [field_input(plan.beams[0].delivery) for plan in patterns]
    assert all(one.peak_mu < 0.25 * one.total_mu for one in inputs)
    assert predictor.rates(inputs)[:, 0].min() > 95


def test_a_machine_that_matches_its_model_passes():
    perfect = Portal(machine=TYPICAL.planning)
    # The imager lies a little off the predicted image's pixels, which softens the narrowest peaks.
    assert min(measure(BEAM.delivery, BEAM.delivery, np.random.default_rng(0), perfect).values()) > 99.8


@pytest.mark.parametrize(
    "faults",
    [
        Faults(mu_scale=0.5),
        Faults(mu_scale=1.1),
        Faults(bank_offset_mm=(-2, -2)),
        Faults(bank_offset_mm=(3, 3)),
    ],
)
def test_a_gross_fault_fails_as_measured_and_as_predicted(predictor, faults):
    rng = np.random.default_rng(0)
    logs = [deliver(BEAM, rng), deliver(BEAM, rng, faults)]
    measured = [measure(log.planned, log.delivered, rng) for log in logs]
    predicted = predictor.predict([field_input(log.planned, log.delivered) for log in logs])
    for routine, faulty in (measured, predicted):
        assert routine["3%/2mm"] > 95 and faulty["3%/2mm"] < 90


def test_batching_and_fusing_change_nothing(predictor, examples):
    inputs = [example.planned[0].input() for example in examples[:5]]
    network, scale = stored_network(starter())
    fields = FieldTensors.of(inputs, torch.device("cpu"))
    plain = scale.decode(network.eval()(fields.images(), fields.log_mu).detach().numpy())
    assert predictor.rates(inputs)[:, 0] == pytest.approx(plain[:, 0], abs=0.02)
    assert predictor.predict(inputs[4:])[0] == pytest.approx(predictor.predict(inputs)[4], abs=0.02)
    assert predictor.predict([]) == []


def test_a_wrong_or_damaged_model_is_refused():
    bundle = starter()
    with pytest.raises(InputError, match="not a passing-rate model"):
        Predictor(replace(bundle, card=replace(bundle.card, task="dose")))
    with pytest.raises(InputError, match="do not match"):
        Predictor(replace(bundle, card=replace(bundle.card, config=bundle.card.config | {"width": 4})))
    damaged = replace(bundle, tensors={**bundle.tensors, "out.bias": np.full(4, np.nan, np.float32)})
    with pytest.raises(InputError, match="damaged"):
        Predictor(damaged).predict([field_input(BEAM.delivery)])


@pytest.mark.parametrize("start", [["--width", "2"], ["--continued"]])
def test_the_command_makes_a_starter(tmp_path, monkeypatch, start):
    options = ["--plans", "5", "--epochs", "1", "--workers", "1", *start]
    monkeypatch.setattr("sys.argv", ["qaplatform", "train_starter", str(tmp_path), *options])
    assert main() == 0
    bundle = Bundle.load(tmp_path)
    assert bundle.card.simulated and ("continued_from" in bundle.card.data) == (start == ["--continued"])
    assert list(Predictor(bundle).predict([field_input(BEAM.delivery)])[0]) == list(LABELS)
