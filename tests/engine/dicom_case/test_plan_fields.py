import pytest

from ml_engine.formats import parse_plan
from ml_engine.formats.dicom_headers import identify
from ml_engine.formats.rtdose import decimals, item
from ml_engine.formats.rtplan_outline import parse_outline
from ml_engine.planning.notation import written
from ml_engine.simulation.case_files import CaseExport
from ml_engine.voltron.plan_geometry import geometry_of


def read_geometry(data, position):
    return geometry_of(parse_outline(data), position)


def first_point(**elements):
    return lambda plan: plan.BeamSequence[1].ControlPointSequence[0].update(item(**elements))


def last_point(**elements):
    return lambda plan: plan.BeamSequence[1].ControlPointSequence[-1].update(item(**elements))


@pytest.mark.parametrize(
    ("start", "stop", "way", "expected"),
    [
        (181, 179, "CW", "181:179"),
        (179, 181, "CC", "181:179"),
        (179, 181, "CW", "179:181cw"),
        (30, 330, "CC", "330:30"),
        (180, 180, "CW", "180:180cw"),
        (72, 72.2, "NONE", "72"),
    ],
)
def test_an_arc_spans_what_the_gantry_turns_through(phantom, edited, start, stop, way, expected):
    def turn(plan):
        first_point(GantryAngle=start, GantryRotationDirection=way, PatientSupportAngle=270)(plan)
        last_point(GantryAngle=stop, PatientSupportAngle=270)(plan)

    geometry = read_geometry(edited(CaseExport(phantom).plan([0, 72]), turn), "HFS")
    assert written(geometry.fields_for("6X")) == f"0 {expected}@270"


@pytest.mark.parametrize(("position", "shift_mm", "count"), [("HFS", 50, 2), ("FFP", 50, 2), ("HFS", 0.4, 1)])
def test_each_field_keeps_its_isocentre_and_energy(phantom, edited, position, shift_mm, count):
    data = CaseExport(phantom, position=position).plan([0, 72, 144])
    x, y, z = parse_outline(data).beams[0].isocentre_mm
    moved = first_point(IsocenterPosition=decimals([x, y, z + shift_mm]), NominalBeamEnergy=10)
    geometry = read_geometry(edited(data, moved), position)
    assert (geometry.energy, geometry.mlc) == ("6X", "millennium120")
    assert geometry.isocentre_mm == pytest.approx(phantom.isocentre_mm, abs=0.05)
    assert len({field.isocentre_mm for field in geometry.fields}) == count
    text = written(geometry.fields_for("6X"), position)
    assert f"72/10X at ({x:g} {y:g} {z + shift_mm:g})" in text if count > 1 else text == "0 72/10X 144"


@pytest.mark.parametrize(
    ("name", "expected", "energy", "mlc"),
    [
        ("dicompyler_breast_imrt.dcm", "0/6X 56/6X 150 327", "10X", "millennium120"),
        ("RP.TG119.CS_ETH_2A__1.dcm", "181:179", "6FFF", "halcyon"),
        ("RTPLAN_EL_PT_01.dcm", "187:175", "6FFF", "agility"),
        ("RTPLAN_MO_PT_01.dcm", "180:180cw", "6FFF", "agility"),
    ],
)
def test_real_plans_give_their_fields(real_data, name, expected, energy, mlc):
    geometry = read_geometry((real_data / "plans" / name).read_bytes(), "HFS")
    assert (written(geometry.fields_for(energy)), geometry.energy, geometry.mlc) == (expected, energy, mlc)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (last_point(PatientSupportAngle=270), "the couch turns during beam 2"),
        (first_point(TableTopPitchAngle=5), "pitched"),
        (first_point(NominalBeamEnergy=2), "not a photon energy of 4 to 25 MV"),
        (lambda plan: setattr(plan.BeamSequence[0], "RadiationType", "ELECTRON"), "not electron"),
        (lambda plan: setattr(plan, "IonBeamSequence", [item(BeamNumber=1)]), "proton"),
        (lambda plan: setattr(plan.PatientSetupSequence[0], "PatientPosition", "FFS"), "is FFS"),
    ],
)
def test_beams_outside_the_model_are_refused_with_the_reason(files, edited, change, reason):
    geometry = read_geometry(edited(files["RP.dcm"], change), "HFS")
    assert reason in geometry.refusal
    assert geometry.fields == ()
    assert geometry.doses[0].dose_gy == 60


def test_a_wedged_fff_plan_is_the_same_to_qa_and_to_the_dose_model(files, edited):
    def wedge(plan):
        plan.ApprovalStatus = "APPROVED"
        for beam in plan.BeamSequence:
            beam.WedgeSequence = [item(WedgeType="STANDARD")]
            beam.PrimaryFluenceModeSequence = [item(FluenceMode="NON_STANDARD", FluenceModeID="FFF")]

    data = edited(files["RP.dcm"], wedge)
    plan, geometry, structures = parse_plan(data), read_geometry(data, "HFS"), identify(files["RS.dcm"])
    assert {(one.energy, one.modifiers, one.patient_position) for one in plan.beams} == {
        ("6FFF", ("wedge",), "HFS")
    }
    assert (geometry.energy, geometry.caution) == ("6FFF", "the model leaves out the plan's wedge")
    assert (plan.doses, plan.doses[0].dose_gy, plan.approval) == (geometry.doses, 60, "APPROVED")
    assert (plan.frame_of_reference_uid, plan.structure_set_uid) == (structures.frame_uid, structures.uid)
    assert not read_geometry(files["RP.dcm"], "HFS").caution


def test_a_plan_without_leaves_or_mu_still_gives_its_directions(files, edited):
    def unoptimised(plan):
        del plan.FractionGroupSequence
        for beam in plan.BeamSequence:
            del beam.BeamLimitingDeviceSequence

    geometry = read_geometry(edited(files["RP.dcm"], unoptimised), "HFS")
    assert (written(geometry.fields_for("6X")), geometry.mlc) == ("0 72 144 216 288", "")


def test_set_up_beams_do_not_count(phantom, edited):
    ten = CaseExport(phantom).plan(range(0, 360, 36))
    assert len(read_geometry(ten, "HFS").fields) == 10
    nine = edited(ten, lambda plan: setattr(plan.BeamSequence[0], "TreatmentDeliveryType", "SETUP"))
    assert [field.gantry_deg for field in read_geometry(nine, "HFS").fields] == list(range(36, 360, 36))
