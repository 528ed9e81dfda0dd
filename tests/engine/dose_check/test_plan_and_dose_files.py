import io
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from ml_engine.delivery.model import BeamInGroup, DosePoint, DynamicWedge, LogField, Wedge
from ml_engine.delivery.wedges import swept_wedge, with_sweep
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan
from ml_engine.formats.dicom_headers import Incomplete
from ml_engine.formats.planned_dose import read_planned_dose
from ml_engine.formats.rtdose import file_bytes, item
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan

STATIC = simulate_plan(1, "static", beams=1, size_mm=100)


def edited(plan, edit):
    dataset = pydicom.dcmread(io.BytesIO(plan_bytes(plan)))
    edit(dataset, dataset.BeamSequence[0])
    return parse_plan(file_bytes(dataset))


def test_wedge_bolus_and_dose_point_are_read():
    (beam,) = STATIC.beams
    delivery = replace(beam.delivery.at(np.array([0, 0.6, 0.6, 1])), wedge_in=np.arange(4) < 2)
    facts = {"wedge": Wedge("motorised", "EW60", 60, 90), "boluses": (7,), "dose_point": DosePoint((1, 2, 3))}
    plan = replace(STATIC, beams=(replace(beam, delivery=delivery, modifiers=("wedge",), **facts),))

    def leave_out_what_has_not_moved(_, beam):
        del (
            beam.ControlPointSequence[1].WedgePositionSequence,
            beam.ControlPointSequence[3].WedgePositionSequence,
        )

    (read,) = edited(plan, leave_out_what_has_not_moved).beams
    assert {key: getattr(read, key) for key in facts} == facts
    assert read.delivery.at_even_mu(10).wedge_in.tolist() == [True] * 6 + [False] * 4


def test_a_dose_reference_point_is_preferred_to_a_nominal_beam_dose():
    def refer(plan, beam):
        plan.DoseReferenceSequence = [
            item(DoseReferenceNumber=1, DoseReferenceStructureType="SITE"),
            item(DoseReferenceNumber=2, DoseReferencePointCoordinates=[4, 5, 6]),
        ]
        beam.ControlPointSequence[-1].ReferencedDoseReferenceSequence = [
            item(ReferencedDoseReferenceNumber=n, CumulativeDoseReferenceCoefficient=share)
            for n, share in ((1, 1), (2, 0.8))
        ]

    read = edited(STATIC, refer)
    assert read.beams[0].dose_point == DosePoint((4, 5, 6), 0.8)
    assert read.fingerprint == parse_plan(plan_bytes(STATIC)).fingerprint


@pytest.mark.parametrize(
    ("keyword", "value", "words"),
    [
        ("TableTopPitchAngle", 359.9, ()),
        ("TableTopPitchAngle", 3, ("a tilted couch or gantry",)),
        ("TableTopEccentricAngle", 90, ("a turned table top",)),
    ],
)
def test_geometry_that_a_delivery_has_no_place_for_is_named(keyword, value, words):
    plan = edited(STATIC, lambda _, beam: setattr(beam.ControlPointSequence[0], keyword, value))
    assert plan.beams[0].unmodelled == words


@pytest.mark.parametrize("wedge", [DynamicWedge(15, 0), DynamicWedge(45, 180), DynamicWedge(60, 0)])
def test_a_planned_sweep_reads_as_its_own_wedge(wedge):
    planned = STATIC.beams[0].delivery
    swept = with_sweep(planned, wedge, "6X")
    found = swept_wedge(LogField("", swept, swept, 0.02, swept.mu < 0), "6X")
    assert (found.angle_deg, found.orientation_deg) == pytest.approx(
        (wedge.angle_deg, wedge.orientation_deg), abs=0.2
    )
    assert (swept.total_mu, np.diff(swept.jaws_mm[-1, 2:])[0]) == pytest.approx((planned.total_mu, 5))


@pytest.fixture
def dose_file(case):
    def write(summed, share=1.0, group=1, beams=()):
        dataset = pydicom.dcmread(io.BytesIO(case.files["RD.dcm"]))
        dataset.DoseSummationType, dataset.DoseGridScaling = summed, f"{dataset.DoseGridScaling * share:.8g}"
        dataset.ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence = [
            item(
                ReferencedFractionGroupNumber=group,
                ReferencedBeamSequence=[item(ReferencedBeamNumber=number) for number in beams],
            )
        ]
        return file_bytes(dataset)

    return write


def test_every_way_of_exporting_the_course_gives_the_same_dose(case, dose_file):
    by_beam = [dose_file("BEAM", 0.25, beams=[number]) for number in (1, 2, 3, 4)]
    beams = tuple(replace(beam, other_groups=(BeamInGroup(2, 10),)) for beam in case.plan.beams)
    two_groups = replace(case.plan, beams=beams, fractions_by_group={1: 3, 2: 2}, group_numbers={1: 0, 2: 7})
    exports = [
        (case.plan, [dose_file("PLAN"), *by_beam[:2]], ""),
        (case.plan, [dose_file("FRACTION")], "means all of a group's fractions"),
        (case.plan, [dose_file("FRACTION_SESSION", 0.2)], "their number is not checked"),
        (case.plan, [*by_beam, dose_file("BEAM", 0.1, beams=[101])], "sum of 4 files"),
        (
            two_groups,
            [dose_file("FRACTION", 0.6, group=0), dose_file("FRACTION_SESSION", 0.2, group=7)],
            "sum of 2",
        ),
    ]
    for plan, files, words in exports:
        dose, notes = read_planned_dose(files, plan, "HFS")
        assert np.allclose(dose.gy, case.planned.gy, atol=1e-4) and words in " ".join(notes)


def test_part_of_a_course_never_passes_for_the_whole(case, dose_file):
    first, second = (dose_file("BEAM", beams=[number]) for number in (1, 2))
    with pytest.raises(Incomplete, match="these beams is missing: 3, 4"):
        read_planned_dose([first, second], case.plan, "HFS")
    for files, cause in (
        ([first, first], "two RT Doses hold the dose of beam 1"),
        ([dose_file("PLAN"), dose_file("PLAN", 1.1)], "several planned doses"),
        ([dose_file("MULTI_PLAN")], "summed by MULTI_PLAN"),
        ([dose_file("BEAM")], "does not say which"),
    ):
        with pytest.raises(InputError, match=cause):
            read_planned_dose(files, case.plan, "HFS")


def test_a_damaged_dose_point_is_no_reason_to_refuse_a_plan():
    def damage(plan, _):
        group = plan.FractionGroupSequence[0]
        group.FractionGroupNumber, group.ReferencedBeamSequence[0].BeamDoseSpecificationPoint = (
            0,
            ["", "", ""],
        )

    read = edited(STATIC, damage)
    assert (read.beams[0].dose_point, read.group_numbers) == (None, {1: 0})
