"""Models that a clinic trained with a release up to 0.3.0."""

import zlib

import pytest

from ml_engine.bundles import Bundle
from ml_engine.errors import InputError
from ml_engine.planning.case import ReferencePlan
from ml_engine.planning.notation import parse_fields
from ml_engine.voltron.basis import OWN_BEAM
from ml_engine.voltron.equipment import Equipment
from ml_engine.voltron.fitting import DoseRecipe
from ml_engine.voltron.networks import Voltron
from ml_engine.voltron.predict import predict
from ml_engine.voltron.presets import Preset
from ml_engine.voltron.train import DoseExample, fine_tune
from tests.engine.voltron.release_0_3_0 import BEAM, PRESET, write_model

ANGLES = (0, 120, 240)
# Recorded with release 0.3.0: the checksum of its tensors' names and shapes, and the mean doses that it gave
# the target, the cord and the body.
SHAPES_CRC = 1122025139
MEANS_GY = {
    "physics": [56.80, 6.52, 7.90],
    "sota": [57.25, 6.77, 8.10],
    "res": [50.65, 4.53, 6.02],
    "trans": [56.95, 6.68, 8.13],
}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    shapes = {name: each.shape for name, each in Voltron(Preset(**PRESET)).weights().items()}
    assert zlib.crc32(repr(sorted(shapes.items())).encode()) == SHAPES_CRC
    return Bundle.load(write_model(tmp_path_factory.mktemp("model"), shapes))


def means_gy(case, dose_gy):
    return [dose_gy[each.mask].mean() for each in case.structures]


def test_it_predicts_what_it_did_and_says_that_the_linac_is_left_out(case, earlier):
    prediction = predict(case, ANGLES, earlier, parts=True, equipment=Equipment(energy="15X"))
    for part, recorded_gy in MEANS_GY.items():
        assert means_gy(case, prediction.parts_gy[part]) == pytest.approx(recorded_gy, abs=0.15)
    assert prediction.beam_names == (OWN_BEAM,) and "whatever the linac" in prediction.notes[0]


def test_a_pencil_beam_without_networks_is_still_a_model(case, tmp_path):
    dose_gy = predict(case, ANGLES, Bundle.load(write_model(tmp_path, {}))).dose_gy
    assert means_gy(case, dose_gy) == pytest.approx(MEANS_GY["physics"], abs=0.15)


@pytest.mark.parametrize(
    ("text", "lacks"),
    [
        ("0 10:90", "arcs"),
        ("0 90@10", "couch angles"),
        ("0 at (0 0 0) 90 at (0 0 9)", "several isocentres"),
        ("0 10 20 30 40 50 60 70 80 90", "10 beam directions"),
    ],
)
def test_it_refuses_fields_that_it_has_no_channel_for(case, earlier, text, lacks):
    with pytest.raises(InputError, match=f"Clinic dose takes 1 to 9 .* not {lacks}"):
        predict(case, parse_fields(text), earlier)


def test_it_can_be_fine_tuned_and_keeps_its_own_physics(case, earlier, tmp_path):
    plan = ReferencePlan(ANGLES, predict(case, ANGLES, earlier).dose_gy + 3 * case.patient_mask)
    examples = [DoseExample(name, name, lambda: (case, plan)) for name in "AB"]
    card = fine_tune(examples, tmp_path, earlier, recipe=DoseRecipe(10, 1, 1e-2), held_out={"B"}).card
    errors_gy = {part: each["body_mae_gy"] for part, each in card.metrics["held_out"].items()}
    assert errors_gy["ensemble"] < 2 < errors_gy["base"] == pytest.approx(3)
    assert card.config["beam"] == BEAM and card.data["trained_on"] == ["A", "earlier"]
