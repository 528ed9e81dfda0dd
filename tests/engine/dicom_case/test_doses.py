import io
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.formats.rtdose import MARK, decimals, item, read_dose, write_prediction
from ml_engine.patient.comparison import compare
from ml_engine.patient.dose import Dose
from ml_engine.patient.grid import Grid
from ml_engine.planning.notation import parse_fields
from ml_engine.planning.summary import summarise
from ml_engine.simulation.case_files import CaseExport


def sloping_gy(grid):
    z, y, x = np.meshgrid(*map(grid.axis_mm, range(3)), indexing="ij")
    return (30 + 0.2 * z + 0.1 * y + 0.05 * x).astype(np.float32)


@pytest.mark.parametrize("position", ["HFS", "HFP", "FFS", "FFP"])
def test_a_dose_lands_on_another_grid_and_is_unknown_outside_its_own(phantom, position):
    data = CaseExport(phantom, position=position).dose(sloping_gy(phantom.grid))
    grid = Grid((30, 20, 20), (2.5, 3.0, 3.0), (-10.3, -20.1, -7.7))
    got, inside = read_dose(data, position).on(grid), grid.axis_mm(0) <= 46
    assert np.allclose(got[inside], sloping_gy(grid)[inside], atol=0.002)
    assert np.isnan(got[~inside]).all()


@pytest.mark.parametrize("style", ["absolute", "falling", "uneven", "mirrored"])
def test_every_way_to_place_dose_planes(phantom, edited, style):
    def restate(dataset):
        frames, offsets_mm = dataset.pixel_array, 4.0 * np.arange(24)
        if style == "absolute":
            offsets_mm -= 46
        elif style == "falling":
            frames, offsets_mm, dataset.ImagePositionPatient[2] = frames[::-1], -offsets_mm, 46
        elif style == "uneven":
            frames, offsets_mm = np.delete(frames, [3, 4, 9], 0), np.delete(offsets_mm, [3, 4, 9])
        else:  # a feet-first grid: rows run to the right, so its planes are counted towards the feet
            frames, dataset.ImageOrientationPatient = frames[::-1, :, ::-1], [-1, 0, 0, 0, 1, 0]
            dataset.ImagePositionPatient = [70, -62, 46]
        dataset.PixelData, dataset.NumberOfFrames = frames.tobytes(), len(frames)
        dataset.GridFrameOffsetVector = decimals(offsets_mm)

    data = edited(CaseExport(phantom).dose(sloping_gy(phantom.grid)), restate)
    assert np.allclose(read_dose(data, "HFS").on(phantom.grid), sloping_gy(phantom.grid), atol=0.002)


@pytest.mark.parametrize(
    ("elements", "reason"),
    [
        ({"DoseUnits": "RELATIVE"}, "RELATIVE, not Gy"),
        ({"DoseSummationType": "BEAM"}, "summed by BEAM"),
        ({"DoseType": "EFFECTIVE"}, "not PHYSICAL"),
        ({"DoseGridScaling": 1}, "above 300 Gy"),
        ({"ImagePositionPatient": [0, 0, 900]}, "outside the CT"),
    ],
)
def test_a_dose_that_is_not_the_courses_is_refused(phantom, edited, elements, reason):
    with pytest.raises(InputError, match=reason):
        read_dose(edited(CaseExport(phantom).dose(sloping_gy(phantom.grid)), **elements), "HFS").on(
            phantom.grid
        )


@pytest.mark.parametrize(
    ("group", "groups_in_plan", "is_whole"),
    [(1, 1, True), (1, None, True), (2, 1, True), (1, 2, False), (2, None, False)],
)
def test_a_fraction_groups_dose_is_the_whole_plans_if_the_plan_has_no_other(
    phantom, edited, group, groups_in_plan, is_whole
):
    def name_group(dataset):
        dataset.ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence = [
            item(ReferencedFractionGroupNumber=group)
        ]

    data = edited(
        CaseExport(phantom).dose(sloping_gy(phantom.grid)), name_group, DoseSummationType="FRACTION"
    )
    if is_whole:
        assert np.allclose(
            read_dose(data, "HFS", groups_in_plan).on(phantom.grid), sloping_gy(phantom.grid), atol=0.002
        )
    else:
        with pytest.raises(InputError, match="one of its plan's fraction groups"):
            read_dose(data, "HFS", groups_in_plan).on(phantom.grid)


def test_an_export_is_marked_in_patient_coordinates_and_never_taken_for_a_reference(phantom):
    grid, export = replace(phantom.grid, origin_mm=(5.0, 10.0, 20.0)), CaseExport(phantom, "7", "Müller^Zoë")
    dose_gy = np.zeros(grid.shape, np.float32)
    dose_gy[1, 2, 3] = 61.5
    fields = parse_fields("0 181:179@10")
    data = write_prediction(dose_gy, grid, "HFP", export.identity, fields=fields, model="A model", scale=1.02)
    dataset = pydicom.dcmread(io.BytesIO(data))
    assert dataset.DoseComment == dataset.SeriesDescription == MARK
    assert dataset.ImageComments.endswith("by 1.0200. Fields: 0°, arc 181° to 179° clockwise (couch 10°).")
    assert (dataset.PatientName, dataset.FrameOfReferenceUID) == ("Müller^Zoë", export.uid("frame"))
    assert dataset.pixel_array.max() * dataset.DoseGridScaling == pytest.approx(61.5, abs=0.001)
    hottest_mm = np.argwhere(dataset.pixel_array)[0][::-1] * 4 + np.array(dataset.ImagePositionPatient)
    assert hottest_mm.tolist() == [-32, -18, 9]
    with pytest.raises(InputError, match="predicted dose"):
        read_dose(data, "HFP").on(grid)


def test_histogram_metrics_of_a_known_dose(phantom):
    target, cord, _ = phantom.structures
    dose_gy = np.zeros(phantom.hu.shape, np.float32)
    dose_gy[target.mask] = np.linspace(50, 70, target.mask.sum())
    dose_gy[:6][cord.mask[:6]] = 30  # a quarter of the cord, 10 Gy over its limit
    summary = summarise(phantom, Dose(dose_gy, phantom.grid))
    ptv, organ, _ = summary.histograms
    assert ptv.volume_cc == pytest.approx(4 / 3 * np.pi * 1.8**3, rel=0.05)
    expected = (50.4, 51, 60, 69.6, 60, 70)
    got = (ptv.d98_gy, ptv.d95_gy, ptv.d50_gy, ptv.d2_gy, ptv.mean_gy, ptv.near_max_gy)
    assert got == pytest.approx(expected, abs=0.06)
    assert (ptv.v95_percent, ptv.homogeneity, summary.conformity) == pytest.approx((65, 0.32, 0.65), rel=0.01)
    assert np.interp([0, 50, 55, 71], ptv.curve_gy, ptv.curve_percent) == pytest.approx(
        [100, 100, 75, 0], abs=0.4
    )
    assert (organ.limit_gy, organ.above_limit_percent) == (20, 25)
    assert summary.costs == pytest.approx(
        {"PTV": 1000 * 20**2 / 12, "Cord": 300 * 10**2 / 4, "BODY": 0}, rel=0.01
    )
    assert summary.cost == sum(summary.costs.values())


def test_a_partly_known_dose_gives_no_wrong_figures(phantom):
    reference_gy = np.full(phantom.hu.shape, 50, np.float32)
    reference_gy[:3] = np.nan
    summary = summarise(phantom, Dose(reference_gy, phantom.grid))
    assert ([each.name for each in summary.histograms], summary.cost) == (["PTV"], None)
    predicted_gy = np.where(phantom.patient_mask, 51, 0).astype(np.float32)
    within = (phantom.patient_mask, phantom.spacing_mm, Criteria.from_label("3%/3mm"))
    close, far = (compare(reference_gy, predicted_gy + extra_gy, *within) for extra_gy in (0, 20))
    assert (close.pass_rate, close.mae_gy, close.points) == (100, 1, phantom.patient_mask[3:].sum())
    assert far.pass_rate < 20  # only beside the skin, where the dose falls through the reference's
    assert far.bias_gy == 21
    assert close.clipped
    reference_gy[3] = 1
    assert not compare(reference_gy, predicted_gy, *within).clipped
