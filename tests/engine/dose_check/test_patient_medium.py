import io
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from ml_engine.dose_check.plan_check import check_plan
from ml_engine.errors import InputError
from ml_engine.formats.rtdose import file_bytes, item
from ml_engine.formats.rtstruct import read_anatomy, with_densities
from ml_engine.patient.anatomy import Anatomy, Region, Scanner
from ml_engine.patient.calibration import CtCalibration
from ml_engine.patient.contours import Contours
from ml_engine.patient.grid import Grid, averaged, linear
from ml_engine.simulation.dose_case import simulate_case


def block(name, y_mm, x_mm, **facts):
    """A structure that runs the whole length of the simulated patient, whose skin is at y = ±65 mm."""
    corners = np.array(
        [(y_mm[0], x_mm[0]), (y_mm[0], x_mm[1]), (y_mm[1], x_mm[1]), (y_mm[1], x_mm[0])], float
    )
    contours = Contours.of(np.array([[-51.25, 51.25]]), [[corners]])
    return Region(name, (0, 0, 0), np.ones((1, 1, 1), bool), contours=contours, **facts)


def with_regions(case, *regions):
    return replace(case.anatomy, regions=(*case.anatomy.regions, *regions))


def with_beams(plan, numbers, **changes):
    return replace(plan, beams=tuple(replace(b, **changes) if b.number in numbers else b for b in plan.beams))


def density_at(medium, y_mm, x_mm):
    return linear(medium.density, medium.grid, Grid((1, 1, 1), (1, 1, 1), (0, y_mm, x_mm))).item()


def water_mm(medium, from_y_mm):
    """The thickness of water that lies behind the patient, on the mid-line."""
    z, x = (int(np.abs(medium.grid.axis_mm(axis)).argmin()) for axis in (0, 2))
    return medium.density[z, medium.grid.axis_mm(1) > from_y_mm, x].sum() * medium.voxel_mm


def test_resampling_keeps_the_mass():
    values = np.random.default_rng(0).random((7, 9, 11))
    result = averaged(
        values, Grid(values.shape, (3, 1.1, 0.9), (0, 0, 0)), Grid((12, 8, 8), (2.5,) * 3, (-4, -3, -3))
    )
    assert result.sum() * 2.5**3 == pytest.approx(values.sum() * 3 * 1.1 * 0.9, rel=1e-4)


def test_the_clinics_calibration_and_the_smaller_override_hold(case, recalculated):
    table = CtCalibration(name="CT 1", points=((-1000, 0), (0, 1), (1000, 2)))
    overrides = (
        block("Small", (-40, -30), (-40, -30), density=0.3),
        block("Large", (-45, 0), (-50, -20), density=2),
    )
    course = recalculated(case, anatomy=with_regions(case, *overrides), calibration=table)
    places_mm = (-35, -35), (-10, -35), (45, -12.5), (0, 25)
    assert [density_at(course.patient.medium, *at) for at in places_mm] == pytest.approx(
        [0.3, 2, 1.5, 1], abs=0.01
    )
    assert "The CT calibration is “CT 1”." in course.notes


def test_only_a_couch_with_a_structure_is_in_the_beam(case, recalculated):
    hu = case.anatomy.hu.copy()
    hu[:, -1] = 0  # 2.5 mm of water behind the patient
    scanned = replace(case.anatomy, hu=hu)
    assert water_mm(recalculated(case, anatomy=scanned).patient.medium, 67) == 0
    # Eclipse's shell and its filling, which reach far outside the CT.
    shell = block("CouchSurface", (70, 120), (-200, 200), kind="SUPPORT", density=0.7)
    filling = block("CouchInterior", (72.5, 117.5), (-195, 195), kind="SUPPORT", density=0.05)
    medium = recalculated(case, anatomy=with_regions(case, filling, shell)).patient.medium
    assert water_mm(medium, 67) == pytest.approx(5 * 0.7 + 45 * 0.05, rel=0.12)
    assert not medium.body[:, medium.grid.axis_mm(1) > 67].any()
    mask = np.zeros(hu.shape, bool)
    mask[:, -1] = True
    drawn = replace(scanned, regions=(*scanned.regions, Region.of("Table", mask)))
    assert water_mm(recalculated(case, anatomy=drawn).patient.medium, 67) == pytest.approx(2.5)


def test_a_bolus_is_only_under_the_beams_that_name_it(case, course, recalculated):
    anatomy = with_regions(case, block("Bolus", (-83, -55), (-10, 60), kind="BOLUS", number=9))
    bare, covered = (
        [beam.recalculated_gy for beam in check_plan(each).beams]
        for each in (
            course,
            recalculated(case, anatomy=anatomy, plan=with_beams(case.plan, [1], boluses=(9,))),
        )
    )
    # About 21 mm more water, in which a small 6 MV field loses 4.2% in each centimetre.
    assert covered[0] / bare[0] == pytest.approx(np.exp(-0.042 * 2.1), abs=0.015)
    assert covered[1:] == pytest.approx(bare[1:], rel=0.003)
    unnamed = recalculated(case, anatomy=anatomy)
    assert "No beam names the bolus Bolus, so it is left out." in unnamed.notes
    assert unnamed.dose.gy == pytest.approx(course.dose.gy, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"boluses": (9,)}, "beam 2 has a bolus that is not drawn"),
        ({"boluses": (0,)}, "beam 2 has a bolus that is not drawn"),
        ({"isocentre_mm": None}, "beam 2 states no isocentre"),
        ({"patient_position": "FFS"}, "beam 2 is planned feet first supine"),
        ({"radiation": "ELECTRON", "energy": "9E"}, "beam 2 is of electrons"),
        ({"modifiers": ("block",)}, "beam 2 has a block"),
        ({"energy": "23X"}, "beam 2 has no beam model"),
        ({"unmodelled": ("a turned table top",)}, "beam 2 has a turned table top"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_name(case, recalculated, changes, cause):
    with pytest.raises(InputError, match=cause):
        recalculated(case, plan=with_beams(case.plan, [2], **changes))


def test_a_plan_that_misses_the_patient_is_refused(case, recalculated):
    with pytest.raises(InputError, match="no beam passes through"):
        recalculated(case, plan=with_beams(case.plan, [1, 2, 3, 4], isocentre_mm=(0, 0, 500)))


@pytest.mark.parametrize("position", ["HFP", "FFS", "FFP"])
def test_every_lying_position_gives_the_same_dose_on_the_couch(course, recalculated, position):
    turned = recalculated(simulate_case(technique="sliding_window", position=position))
    assert turned.plan.beams[0].isocentre_mm != course.plan.beams[0].isocentre_mm
    assert turned.grid == course.grid
    assert turned.dose.gy == pytest.approx(course.dose.gy, abs=0.01)
    assert max(abs(beam.difference_percent) for beam in check_plan(turned).beams) < 0.5


def test_a_beam_that_enters_through_the_end_of_the_ct_is_a_finding(case, course, recalculated):
    first = case.plan.beams[0].delivery
    angles = {"gantry_deg": first.gantry_deg + 90, "couch_deg": first.couch_deg + 270}
    vertex = recalculated(
        case, plan=with_beams(case.plan, [1], delivery=replace(first, **angles)), planned=None
    )
    (finding,) = (each for each in check_plan(vertex).findings if each.code == "patient")
    assert "these beams enter it: 1." in finding.message
    assert not course.patient.doubts and not any("cuts off" in note for note in course.notes)


def test_a_beam_that_enters_where_the_scanners_circle_ends_is_a_doubt(case, recalculated):
    grid = Grid((41, 64, 64), (2.5,) * 3, (-50, -78.75, -78.75))
    y_mm, x_mm = grid.axis_mm(1)[:, None], grid.axis_mm(2)
    # The patient is broad and lies to the front and left, so the circle cuts them there and not at the image's edge.
    seen = np.broadcast_to(
        (np.hypot(y_mm, x_mm) < 80) & (y_mm > -70) & (y_mm < 0) & (abs(x_mm) < 76), grid.shape
    )
    anatomy = Anatomy(np.where(seen, 0, -1000).astype(np.int16), grid, (Region.of("BODY", seen),))
    (doubt,) = recalculated(case, anatomy=anatomy, planned=None).patient.doubts
    assert "these beams enter it: 1, 2, 4." in doubt


def test_the_medium_ends_80_mm_beyond_the_beams(case, recalculated):
    grid = Grid((300, *case.anatomy.grid.shape[1:]), (2.5,) * 3, (-375, -70, -90))
    anatomy = Anatomy(np.repeat(case.anatomy.hu[:1], 300, axis=0), grid, ())
    course = recalculated(case, anatomy=anatomy, planned=None)
    assert course.grid.axis_mm(0)[[0, -1]] == pytest.approx([-105, 105], abs=8)
    body = check_plan(course).structures[-1]
    assert body.name == "BODY (outlined)" and body.recalculated.d95_gy == 0


def test_the_water_cylinder_lies_about_the_isocentre(case, recalculated):
    medium = recalculated(case, anatomy=None).patient.medium
    assert medium.density.sum() * 2.5**3 == pytest.approx(np.pi * 100**2 * 300, rel=0.002)
    assert medium.grid.points_mm(medium.body).mean(axis=0) == pytest.approx([0, -5, 25], abs=1e-6)


def test_the_scanner_and_densities_are_read_and_kept(case):
    structures = pydicom.dcmread(io.BytesIO(case.files["RS.dcm"]))
    stated = [("REL_ELEC_DENSITY", "0.6"), ("REL_MASS_DENSITY", "1.92"), ("REL_ELEC_DENSITY", "")]
    for observation, (kind, value) in zip(structures.RTROIObservationsSequence, stated, strict=True):
        observation.ROIPhysicalPropertiesSequence = [
            item(ROIPhysicalProperty=kind, ROIPhysicalPropertyValue=value)
        ]
    slices = [pydicom.dcmread(io.BytesIO(data)) for name, data in case.files.items() if name.startswith("CT")]
    for each in slices:
        each.KVP, each.StationName = "140", "CT1"
    structure_set, files = file_bytes(structures), list(map(file_bytes, slices))
    read = Anatomy.from_bytes(read_anatomy(structure_set, files, len(files))[0].to_bytes())
    completed = with_densities(replace(case.anatomy, scanner=None), structure_set, files[0])
    for anatomy in (read, completed):
        assert anatomy.scanner == Scanner("Simulated", station="CT1", kvp=140)
        assert [region.density for region in anatomy.regions] == [0.6, 1.78, None]
