import numpy as np
import pytest
import torch

from ml_engine.gpr import cropping
from ml_engine.gpr.inputs import SIZE, FieldInput
from ml_engine.gpr.network import FieldTensors
from ml_engine.gpr.predict import starter, stored_network

BOXES = [
    (100, 140, 90, 160),
    (0, 1, 255, 256),
    (0, 256, 0, 256),
    (16, 32, 224, 240),
    (17, 47, 31, 33),
    (32, 224, 15, 241),
]


def a_field(top, bottom, left, right):
    rng = np.random.default_rng(top)
    planned, error = np.zeros((SIZE, SIZE), np.uint8), np.zeros((SIZE, SIZE), np.int8)
    planned[top:bottom, left:right] = rng.integers(30, 256, (bottom - top, right - left))
    error[bottom - 1, min(right + 40 * (top == 100), SIZE) - 1] = 90  # MU given where none were planned
    return FieldInput(planned, error, 50.0, 120.0)


@pytest.fixture(scope="module")
def network():
    return stored_network(starter())[0].fuse()


@torch.inference_mode()
def test_cropping_gives_the_whole_image_s_features_and_outputs(network, monkeypatch):
    fields = FieldTensors.of([a_field(*box) for box in BOXES], torch.device("cpu"))
    whole, begun = network(fields.images(), fields.log_mu), network.begin(fields.images(), 2)
    given, finish = [], network.finish
    monkeypatch.setattr(network, "finish", lambda *parts: given.extend(parts) or finish(*parts))
    torch.testing.assert_close(cropping.outputs(network, fields), whole)
    torch.testing.assert_close(tuple(given[:2]), begun)


@torch.inference_mode()
def test_a_small_field_costs_a_small_share_of_the_pixels(network):
    pixels = []
    with network.blocks[0].register_forward_pre_hook(lambda _, given: pixels.append(given[0][0, 0].numel())):
        cropping.outputs(network, FieldTensors.of([a_field(110, 146, 110, 146)], torch.device("cpu")))
    assert 0 < sum(pixels) < SIZE**2 / 6
