import io
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom.dataset import Dataset

from ml_engine.delivery import fluence
from ml_engine.delivery.model import BeamInGroup
from ml_engine.delivery.technique import gantry_travel_deg
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan

PLAN = simulate_plan(5, "step_and_shoot", "millennium80", 0.1, beams=2)
DATA = plan_bytes(PLAN)


def item(**elements):
    made = Dataset()
    made.update(elements)
    return made


def first_point(dataset):
    return dataset.BeamSequence[0].ControlPointSequence[0]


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


@pytest.mark.parametrize(
    ("where", "keyword", "one", "other"),
    [
        ("point", "NominalBeamEnergy", 6, 10),
        ("point", "PatientSupportAngle", 0, 270),
        ("last point", "PatientSupportAngle", 0, 20),
        ("point", "TableTopEccentricAngle", 0, 10),
        ("point", "TableTopPitchAngle", 0, 2),
        ("point", "DoseRateSet", 600, 300),
        ("point", "IsocenterPosition", [0, 0, 0], [0, 0, 5]),
        ("point", "WedgePositionSequence", [item(WedgePosition="IN")], [item(WedgePosition="OUT")]),
        ("group", "NumberOfFractionsPlanned", 5, 6),
        ("beam", "TreatmentMachineName", "LA1", "LA2"),
        ("beam", "PrimaryFluenceModeSequence", [], [item(FluenceModeID="FFF")]),
        ("beam", "WedgeSequence", [item(WedgeAngle=15)], [item(WedgeAngle=60)]),
        ("beam", "WedgeSequence", [item(WedgeOrientation=0)], [item(WedgeOrientation=180)]),
        ("beam", "BlockSequence", [item(BlockData=[0, 0, 9, 0, 9, 9])], [item(BlockData=[0, 0, 9, 0, 9, 5])]),
        ("beam", "ApplicatorSequence", [item(ApplicatorID="A10")], [item(ApplicatorID="A15")]),
        ("beam", "ReferencedBolusSequence", [], [item(ReferencedROINumber=4)]),
        ("plan", "PatientSetupSequence", [item(PatientPosition="HFS")], [item(PatientPosition="FFS")]),
    ],
)
def test_whatever_changes_the_delivery_changes_the_fingerprint(where, keyword, one, other):
    def fingerprint(value):
        def edit(d):
            beam = d.BeamSequence[0]
            places = {"plan": d, "group": d.FractionGroupSequence[0], "beam": beam, "point": first_point(d)}
            setattr((places | {"last point": beam.ControlPointSequence[-1]})[where], keyword, value)

        return edited(edit).fingerprint

    assert fingerprint(one) != fingerprint(other)


def test_a_re_export_may_spell_and_repeat_its_values_differently():
    def respell(dataset):
        for point in dataset.BeamSequence[0].ControlPointSequence:
            point.PatientSupportAngle, point.TableTopPitchAngle = "359.999", -0.0
            point.NominalBeamEnergy = "6.000"
            point.CumulativeMetersetWeight = f"{100 * point.CumulativeMetersetWeight:.6f}"
        dataset.BeamSequence[0].FinalCumulativeMetersetWeight = 100

    assert edited(respell).fingerprint == parse_plan(DATA).fingerprint


def test_a_beam_in_two_fraction_groups_keeps_the_mu_and_fractions_of_each():
    first, second = PLAN.beams
    first = replace(first, delivery=first.delivery.scaled_to(200), other_groups=(BeamInGroup(2, 120, 1.2),))
    data = plan_bytes(replace(PLAN, beams=(first, second), fractions_by_group={1: 5, 2: 3}))
    read = parse_plan(data)
    assert [(one.fraction_group, one.mu) for one in read.beams[0].groups] == [(1, 200), (2, 120)]
    assert (read.fractions_by_group, read.fractions, len(read.beams[1].groups)) == ({1: 5, 2: 3}, 8, 1)
    boost = read.beams[0].in_group(2)
    assert (boost.delivery.total_mu, boost.dose_gy) == (pytest.approx(120), 1.2)

    def with_mu(group, mu):
        def edit(dataset):
            dataset.FractionGroupSequence[group - 1].ReferencedBeamSequence[0].BeamMeterset = mu

        return edited(edit, data)

    assert with_mu(2, 121).fingerprint != read.fingerprint
    assert with_mu(2, None).unread_beams == ("Beam 1 has no MU in fraction group 2.",)
    assert with_mu(1, 0).beams[0].groups == (BeamInGroup(2, 120, 1.2),)


def test_a_verification_plan_names_the_plans_that_it_verifies():
    def add_predecessor(dataset):
        dataset.ReferencedRTPlanSequence.append(
            item(ReferencedSOPInstanceUID="1.9", RTPlanRelationship="PREDECESSOR")
        )

    copy = edited(add_predecessor, plan_bytes(replace(PLAN, intent="VERIFICATION", verifies=("1.2.3",))))
    assert (copy.intent, copy.verifies, copy.is_verification) == ("VERIFICATION", ("1.2.3",), True)
    assert edited(lambda d: setattr(d, "PlanIntent", "VERIFICATION")).is_verification
    assert not edited(lambda d: setattr(d, "PlanIntent", "CURATIVE")).is_verification


def code(value):
    return [item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=f"Code {value}")]


def enhance(dataset, offset_mm=(0.0, 0.0), turned_deg=0):
    """Move every beam's jaws and leaves into the enhanced sequences."""
    for beam in dataset.BeamSequence:
        devices, indices = [], {}
        for index, old in enumerate(beam.BeamLimitingDeviceSequence, 1):
            kind = old.RTBeamLimitingDeviceType
            indices[kind] = index
            device = item(
                DeviceIndex=index,
                DeviceTypeCodeSequence=code("130331" if "MLC" in kind else "130330"),
                BeamModifierOrientationAngle=90.0 * (kind == "ASYMY") + turned_deg,
            )
            if "MLC" in kind:
                device.ParallelRTBeamDelimiterDeviceSequence = [
                    item(
                        NumberOfParallelRTBeamDelimiters=int(old.NumberOfLeafJawPairs),
                        ParallelRTBeamDelimiterBoundaries=[
                            y - offset_mm[1] for y in old.LeafPositionBoundaries
                        ],
                    )
                ]
            devices.append(device)
        for point in beam.ControlPointSequence:
            point.EnhancedRTBeamLimitingOpeningSequence = [
                item(
                    ReferencedDeviceIndex=indices[old.RTBeamLimitingDeviceType],
                    ParallelRTBeamDelimiterPositions=[x - offset_mm[0] for x in old.LeafJawPositions],
                    RTBeamLimitingDeviceOffset=list(offset_mm),
                )
                for old in reversed(point.BeamLimitingDevicePositionSequence)
            ]
            del point.BeamLimitingDevicePositionSequence
        del beam.BeamLimitingDeviceSequence
        beam.EnhancedRTBeamLimitingDeviceSequence = devices
        beam.EnhancedRTBeamLimitingDeviceDefinitionFlag = "YES"


@pytest.mark.parametrize("offset_mm", [(0.0, 0.0), (4.0, -5.0)])
@pytest.mark.parametrize("mlc", ["millennium80", "halcyon"])
def test_enhanced_sequences_give_the_same_beam_as_classic_ones(mlc, offset_mm):
    data = plan_bytes(simulate_plan(5, "step_and_shoot", mlc, 0.1, beams=1))
    assert edited(lambda d: enhance(d, offset_mm), data).fingerprint == parse_plan(data).fingerprint


def test_enhanced_leaves_mounted_at_90_degrees_are_the_same_leaves_on_a_turned_collimator():
    def turn(dataset):
        enhance(dataset, turned_deg=90)
        beam = dataset.BeamSequence[0]
        del beam.EnhancedRTBeamLimitingDeviceSequence[0]  # the only jaws, whose opening is listed last
        del beam.ControlPointSequence[0].EnhancedRTBeamLimitingOpeningSequence[-1]

    data = plan_bytes(simulate_plan(5, "static", "agility", beams=1))
    before, after = parse_plan(data).beams[0].delivery, edited(turn, data).beams[0].delivery
    assert after.collimator_deg == pytest.approx((before.collimator_deg + 90) % 360)
    assert after.layers[0].x1_mm == pytest.approx(before.layers[0].x1_mm)
    assert after.layers[0].boundaries_mm == pytest.approx(before.layers[0].boundaries_mm)


@pytest.mark.parametrize(
    ("where", "keyword", "value", "cause"),
    [
        ("device", "DeviceTypeCodeSequence", code("130333"), "'Code 130333' is not supported"),
        ("device", "BeamModifierOrientationAngle", 45.0, "mounted at 45°"),
        ("device", "DeviceIndex", 1, "same index"),
        ("leaves", "ParallelRTBeamDelimiterOpeningMode", "BINARY", "binary leaves"),
        ("leaves", "ParallelRTBeamDelimiterDeviceOrientationLabelCodeSequence", code("130335"), "along X"),
        ("opening", "ReferencedDeviceIndex", 9, "fit none"),
        ("opening", "ParallelRTBeamDelimiterPositions", [1.0, 2.0], "fit none"),
        ("opening", "ParallelRTBeamDelimiterPositions", [np.nan] * 80, "not a number"),
        ("opening", "RTBeamLimitingDeviceOffset", [0.0, 3.0], "shift sideways"),
    ],
)
def test_an_enhanced_device_that_cannot_be_used_is_refused_with_its_cause(where, keyword, value, cause):
    def edit(dataset):
        enhance(dataset)
        device = dataset.BeamSequence[0].EnhancedRTBeamLimitingDeviceSequence[-1]
        places = {
            "device": device,
            "leaves": device.ParallelRTBeamDelimiterDeviceSequence[0],
            "opening": first_point(dataset).EnhancedRTBeamLimitingOpeningSequence[0],
        }
        setattr(places[where], keyword, value)

    with pytest.raises(InputError, match=cause):
        edited(edit)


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
        (lambda d: setattr(d.BeamSequence[0], "FinalCumulativeMetersetWeight", 2), "final weight of 2"),
        (lambda d: setattr(d.BeamSequence[0], "FinalCumulativeMetersetWeight", 0.9), "final weight of 0.9"),
        (lambda d: setattr(first_point(d), "CumulativeMetersetWeight", -0.2), "run from -0.2 to 1"),
        (
            lambda d: setattr(d.BeamSequence[0].ControlPointSequence[1], "NominalBeamEnergy", 18),
            "energy changes",
        ),
        (
            lambda d: d.FractionGroupSequence[0].ReferencedBeamSequence.append(item(ReferencedBeamNumber=1)),
            "lists beam 1 twice",
        ),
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
