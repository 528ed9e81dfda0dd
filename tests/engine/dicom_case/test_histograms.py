"""Volumes and histograms against answers worked out on paper, through DICOM files and ``inspect_dose``."""

import json
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from ml_engine.formats.rtdose import decimals, item
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.contours import Contours
from ml_engine.patient.dose import Dose
from ml_engine.patient.dvh import Dvh
from ml_engine.patient.grid import Grid
from ml_engine.planning.choices import build_case, suggest
from ml_engine.planning.summary import summarise
from ml_engine.simulation.case_files import CaseExport, zipped
from qaplatform.cli import main

KEYS = ("volume_cc", "mean_gy", "d98_gy", "d95_gy", "d2_gy", "d0_03cc_gy")


def circle(radius_mm, y_mm=0.0, x_mm=0.0):
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.c_[y_mm + radius_mm * np.sin(angles), x_mm + radius_mm * np.cos(angles)]


def box(half_y_mm, left_mm, right_mm):
    return np.array(
        [[-half_y_mm, left_mm], [-half_y_mm, right_mm], [half_y_mm, right_mm], [half_y_mm, left_mm]]
    )


def gradient(grid, axis):
    """16 Gy at the origin, and 1 Gy more for each millimetre along the axis."""
    return (16 + np.meshgrid(*map(grid.axis_mm, range(3)), indexing="ij")[axis]).clip(0).astype(np.float32)


@pytest.fixture(scope="module")
def drawn(phantom, edited):
    """The files of a CT with 3 mm slices and 2.4 mm pixels, one structure, and a dose gradient."""
    case = replace(phantom, spacing_mm=(3.0, 2.4, 2.4), origin_mm=(-36.0, -37.0, -42.1))

    def files(polygons_by_z, axis=0, position="HFS"):
        export = CaseExport(case, position=position)

        def draw(dataset):
            del dataset.StructureSetROISequence[1:], dataset.ROIContourSequence[1:]
            dataset.ROIContourSequence[0].ContourSequence = [
                item(
                    ContourGeometricType="CLOSED_PLANAR",
                    ContourData=decimals(np.c_[each[:, ::-1], np.full(len(each), z_mm)]),
                )
                for z_mm, polygons in polygons_by_z.items()
                for each in polygons
            ]

        dosed = replace(
            export, case=replace(case, spacing_mm=(2.0, 2.0, 2.0), origin_mm=(-22.0, -32.0, -34.0))
        )
        dose = dosed.dose(gradient(dosed.case.grid, axis))
        return export.ct() | {"RS.dcm": edited(export.structure_set(), draw), "RD.dcm": dose}

    return files


@pytest.fixture
def inspect(monkeypatch, capsys, tmp_path):
    def run(case, *options):
        if isinstance(case, dict):
            (tmp_path / "case.zip").write_bytes(zipped(case))
            case = tmp_path / "case.zip"
        monkeypatch.setattr(sys, "argv", ["qaplatform", "inspect_dose", str(case), *options])
        status, said = main(), capsys.readouterr().out
        if "--json" not in options:
            return said
        assert status == bool(json.loads(said)["error"])
        return json.loads(said)

    return run


def along(z_mm):
    return np.sqrt(max(12**2 - z_mm**2, 0))


def lying_cone(z_mm):
    """A plane through a cone along x cuts it in a hyperbola."""
    y_mm = np.linspace(-along(z_mm), along(z_mm), 61)
    return np.c_[y_mm, 2 * np.hypot(y_mm, z_mm) - 12]


# Each solid as a test on points, and its contour on a plane. A flat end lies half a slice past the last contour.
SOLIDS = {
    "sphere": (lambda z, y, x: z**2 + y**2 + x**2 <= 12**2, lambda z: circle(along(z))),
    "cylinder": (lambda z, y, x: np.hypot(y, x) + 0 * z <= 12, lambda z: circle(12)),
    "cone": (lambda z, y, x: np.hypot(y, x) <= (z + 12) / 2, lambda z: circle((z + 12) / 2)),
    "lying cylinder": (
        lambda z, y, x: (abs(x) <= 12) & (np.hypot(z, y) <= 12),
        lambda z: box(along(z), -12, 12),
    ),
    "lying cone": (lambda z, y, x: (x <= 12) & (np.hypot(z, y) <= (x + 12) / 2), lying_cone),
}


def true_values(is_inside, axis, end_mm):
    at_mm = np.arange(-13.95, 14, 0.1)
    others = tuple({0, 1, 2} - {axis})
    z, y, x = np.meshgrid(at_mm, at_mm, at_mm, indexing="ij", sparse=True)
    layers_cc = (is_inside(z, y, x) & (abs(z) <= end_mm)).sum(others) / 1e6
    hotter_cc, volume_cc = np.cumsum(layers_cc[::-1]), layers_cc.sum()
    wanted_cc = [0.98 * volume_cc, 0.95 * volume_cc, 0.02 * volume_cc, 0.03]
    return [
        volume_cc,
        16 + np.average(at_mm, weights=layers_cc),
        *np.interp(wanted_cc, hotter_cc, 15.95 + at_mm[::-1]),
    ]


def test_nine_values_in_ten_of_analytical_solids_are_within_3_percent(drawn, inspect):
    errors = []
    # Centred on a slice, a solid's tips just miss the next ones. Centred between two, they end with a slab.
    for (is_inside, contour), last_mm, axis in product(SOLIDS.values(), (12, 10.5), (0, 1)):
        planes = {z_mm: [contour(z_mm)] for z_mm in np.arange(-last_mm, 13, 3)}
        planes = {z_mm: each for z_mm, each in planes.items() if np.ptp(each[0][:, 0])}
        (got,) = inspect(drawn(planes, axis), "--json")["structures"]
        errors.append(np.divide([got[key] for key in KEYS], true_values(is_inside, axis, last_mm + 1.5)) - 1)
    assert np.size(errors) == 120
    assert np.mean(np.abs(errors) <= 0.03) >= 0.9


@pytest.mark.parametrize("position", ["HFS", "FFP"])
def test_the_dose_is_sampled_within_slices(drawn, inspect, position):
    files = drawn({z_mm: [circle(12)] for z_mm in range(-12, 13, 3)}, position=position)
    (got,) = inspect(files, "--json")["structures"]
    # The cylinder gets 2.5 to 29.5 Gy, evenly. Its lowest slice's centre gets 4 Gy.
    expected = (12.21, 16, 3.04, 3.85, 28.96, 29.43)
    assert [got[key] for key in KEYS] == pytest.approx(expected, abs=0.01)
    assert "3.04" in inspect(files)


@pytest.mark.parametrize("x_mm", [0, 0.7, 1.3, 1.9])
def test_a_nerve_has_its_volume_wherever_the_pixels_fall(drawn, read, x_mm):
    imported = read(drawn({z_mm: [circle(1.75, x_mm, x_mm)] for z_mm in (-3, 0, 3)}))
    anatomy = Anatomy.from_bytes(imported.anatomy.to_bytes())
    case = build_case(anatomy, [replace(choice, dose_gy=16) for choice in suggest(anatomy)])
    nerve = summarise(case, imported.planned_dose()).histograms[0]
    assert (
        anatomy.volume_cc(anatomy.regions[0])
        == nerve.volume_cc
        == pytest.approx(np.pi * 1.75**2 * 9e-3, rel=0.002)
    )
    assert nerve.d98_gy == pytest.approx(11.5 + 0.02 * 9, abs=0.01)


@pytest.mark.parametrize(
    ("planes_mm", "length_mm"),
    [
        ([0], 3),
        ([0, 3, 9, 12], 12),  # a slice with no contour is a gap
        ([0, 6, 12], 15),  # unless every other one has none
        ([0, 1, 2, 3, 4], 5),  # drawn more finely than the CT
        ([1, 4, 7], 9),  # drawn between its slices
    ],
)
def test_a_contour_stands_for_its_slice_and_holes_are_taken_out(drawn, read, planes_mm, length_mm):
    anatomy = read(drawn({z_mm: [box(10, -10, 10), box(2.2, 1, 6)] for z_mm in planes_mm})).anatomy
    assert anatomy.volume_cc(anatomy.regions[0]) == pytest.approx((400 - 22) * length_mm / 1000)


@pytest.mark.parametrize("seed", range(10))
def test_any_star_has_its_shoelace_area_and_the_dose_of_its_centroid(seed):
    rng = np.random.default_rng(seed)
    y, x = (circle(1)[::6] * rng.uniform(0.3, 1, (30, 1)) * rng.uniform(1, 12)).T
    cross = x * np.roll(y, -1) - y * np.roll(x, -1)
    grid = Grid((4, 11, 11), (2.0, 3.0, 3.0), (-3.0, -15.0, -15.0))
    dvh = Dvh.of_contours(Contours.of(np.array([[-1, 1]]), [[np.c_[y, x]]]), Dose(gradient(grid, 2), grid))
    assert dvh.volume_cc == pytest.approx(cross.sum() / 1000, rel=0.005)
    assert dvh.mean_gy == pytest.approx(
        16 + ((x + np.roll(x, -1)) * cross).sum() / (3 * cross.sum()), abs=0.02
    )


def test_doses_outside_the_grid_are_unknown_and_not_zero(drawn, inspect):
    report = inspect(drawn({z_mm: [circle(5)] for z_mm in range(12, 34, 3)}), "--json")
    (got,) = report["structures"]
    assert [got[key] for key in KEYS] == [pytest.approx(1.885, abs=0.002), *[None] * 5]
    assert report["notes"][0].startswith("39.") and "of PTV lies outside the dose grid" in report["notes"][0]


def test_a_dose_over_the_whole_ct_has_every_histogram_even_if_the_last_slice_is_thick(phantom, read):
    anatomy = read(CaseExport(phantom, slices=[0, *range(2, 22), 23]).files(())).anatomy
    case = build_case(anatomy, [replace(choice, dose_gy=60) for choice in suggest(anatomy)])
    summary = summarise(case, Dose(np.full(case.hu.shape, 60, np.float32), case.grid))
    assert [each.d98_gy for each in summary.histograms] == [60, 60, 60]


def test_only_one_whole_dose_of_this_patient_is_taken(drawn, inspect, edited):
    files = drawn({0: [circle(5)]})
    dose = files.pop("RD.dcm")

    def error(*options, **doses):
        return inspect(files | doses, "--json", *options)["error"]

    beam = edited(dose, DoseSummationType="BEAM", SOPInstanceUID="1.2")
    other = edited(dose, SOPInstanceUID="1.3")
    assert "no RT Dose" in error(a=edited(dose, PatientID="Another"))
    assert "no RT Dose" in error(a=edited(dose, FrameOfReferenceUID="1.4"))
    assert "a: the dose is summed by BEAM" in error(a=beam)
    assert "choose one of the doses: a, b" in error(a=dose, b=other)
    assert error(a=beam, b=dose) is error("--dose", "b", a=dose, b=other) is None


def test_the_known_faulty_inputs(real_data, inspect):
    small = inspect(real_data / "faults/rs-small-on-large-ct/case.zip", "--json")["structures"]
    assert [each["volume_cc"] for each in small[2:]] == pytest.approx([0.192] * 8, abs=0.001)
    steep = inspect(real_data / "faults/dvh-steep-gradient/case.zip", "--json")["structures"]
    assert steep[1]["d98_gy"] == pytest.approx(3.04, abs=0.01)
