import io
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from ml_engine.delivery import fluence
from ml_engine.delivery.technique import gantry_travel_deg
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan

PLAN = simulate_plan(5, "step_and_shoot", "millennium80", 0.1, beams=2)
DATA = plan_bytes(PLAN)


def edited(edit, data=DATA):
    dataset, stream = pydicom.dcmread(io.BytesIO(data)), io.BytesIO()
    edit(dataset)
    dataset.save_as(stream)
    return parse_plan(stream.getvalue())


@pytest.mark.parametrize("mlc", ["millennium80", "hd120", "agility", "halcyon", "mridian"])
def test_a_plan_keeps_its_own_leaves_and_carries_its_jaws_forward(mlc):
    plan = replace(
        simulate_plan(5, "step_and_shoot", mlc, 0.1, beams=1, energy="10FFF"), patient_name="Ærø^Zoë"
    )
    read = parse_plan(plan_bytes(plan))
    assert (read.uid, read.patient_name, read.fractions) == (plan.uid, "Ærø^Zoë", plan.fractions)
    assert (read.beams[0].energy, read.beams[0].dose_gy) == ("10FFF", pytest.approx(plan.beams[0].dose_gy))
    assert fluence(read.beams[0].delivery).values == pytest.approx(
        fluence(plan.beams[0].delivery).values, abs=1e-3
    )
    second = pydicom.dcmread(io.BytesIO(plan_bytes(plan))).BeamSequence[0].ControlPointSequence[1]
    assert not second.BeamLimitingDevicePositionSequence


def test_the_fingerprint_tells_a_re_export_from_a_change():
    def relabel(dataset):
        dataset.RTPlanLabel, dataset.ApprovalStatus = "Again", "APPROVED"

    def more_mu(dataset):
        dataset.FractionGroupSequence[0].ReferencedBeamSequence[1].BeamMeterset += 1

    assert edited(relabel).fingerprint == parse_plan(DATA).fingerprint != edited(more_mu).fingerprint


def test_set_up_beams_are_left_out_but_a_beam_without_mu_is_reported():
    def set_up(dataset):
        dataset.BeamSequence[0].TreatmentDeliveryType = "SETUP"

    def no_mu(dataset):
        del dataset.FractionGroupSequence[0].ReferencedBeamSequence[0].BeamMeterset

    assert (len(edited(set_up).beams), edited(set_up).unread_beams) == (1, ())
    assert edited(no_mu).unread_beams == (f"Beam {PLAN.beams[0].number} has no MU in the plan.",)


def test_leaves_that_travel_along_y_give_the_same_beam_in_the_room():
    def turn(dataset):
        swap = {"MLCX": "MLCY", "ASYMX": "ASYMY", "ASYMY": "ASYMX"}
        for element in dataset.iterall():
            if element.keyword == "RTBeamLimitingDeviceType":
                element.value = swap[element.value]

    before, after = parse_plan(DATA).beams[0].delivery, edited(turn).beams[0].delivery
    assert after.collimator_deg == pytest.approx((before.collimator_deg + 90) % 360)
    # Swapping the axes transposes the map. With rows along +y, NumPy's turn is clockwise.
    assert np.rot90(fluence(after).values, -1) == pytest.approx(fluence(before).values.T, abs=1e-3)


@pytest.mark.parametrize(("direction", "travel_deg"), [("CW", 340), ("CC", 20)])
def test_an_arc_of_two_control_points_goes_the_way_it_says(direction, travel_deg):
    def arc(dataset):
        first, last = dataset.BeamSequence[0].ControlPointSequence
        first.GantryAngle, first.GantryRotationDirection, last.GantryAngle = 190, direction, 170

    plan = edited(arc, plan_bytes(simulate_plan(1, "static", beams=1)))
    assert gantry_travel_deg(plan.beams[0].delivery) == pytest.approx(travel_deg)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d: setattr(d, "Modality", "CT"), "not an RT Plan"),
        (lambda d: d.BeamSequence.pop(), "incomplete"),
        (lambda d: d.BeamSequence[0].ControlPointSequence.pop(), "control points"),
        (lambda d: setattr(d.BeamSequence[0], "PrimaryDosimeterUnit", "MINUTE"), "counts time"),
        (lambda d: setattr(d.BeamSequence[0].ControlPointSequence[1], "CumulativeMetersetWeight", 5), "rise"),
        (
            lambda d: d.BeamSequence[0].ControlPointSequence[0].BeamLimitingDevicePositionSequence.pop(),
            "leaves out",
        ),
    ],
)
def test_a_plan_that_cannot_be_used_is_refused_with_its_cause(edit, cause):
    with pytest.raises(InputError, match=cause):
        edited(edit)


def test_a_plan_cut_anywhere_is_refused():
    for end in np.linspace(0, len(DATA) - 1, 60).astype(int):
        with pytest.raises(InputError):
            parse_plan(DATA[:end])
