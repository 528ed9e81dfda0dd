"""What is no machine test, or cannot be read, gets a reason and no verdict."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from ml_engine.delivery.maps import fluence
from ml_engine.formats.rtdose import item
from ml_engine.machine_tests.frame import _median_of_nine
from ml_engine.machine_tests.header import may_be_test
from ml_engine.machine_tests.sorting import preview, sort_image
from ml_engine.simulation.machine_tests import IMAGER, Imager, fence_plan, picket_fence, vmat_test
from ml_engine.simulation.plans import simulate_plan
from ml_engine.simulation.portal_file import portal_image_bytes
from tests.machine_images import edited, finding, findings, ragged_fence


@pytest.fixture(scope="module")
def fence():
    return picket_fence()


@pytest.mark.parametrize("technique", ["step_and_shoot", "sliding_window", "vmat"])
def test_patients_fields_are_no_tests(technique):
    for seed, size_mm in enumerate((40, 70, 120)):
        for beam in simulate_plan(seed, technique, "millennium120", 0.4, beams=2, size_mm=size_mm).beams:
            dose = ndimage.gaussian_filter(fluence(beam.delivery, 1, extent_mm=240).values, 1)
            assert sort_image(Imager(pixel_mm=1).write(dose, "Picket fence")).content == "other"


def test_an_image_that_contradicts_its_plan_goes_to_a_person(fence):
    patients = simulate_plan(1, "sliding_window", "millennium120", 0.5, beams=1)
    assert sort_image(fence, patients).content == "unclear"
    assert sort_image(vmat_test("leaf_speed")[1], fence_plan("1.2")).content == "unclear"
    assert sort_image(vmat_test("leaf_speed")[1], patients).content == "other"


def test_a_test_of_very_faulty_leaves_does_not_pass_for_a_patients_image():
    def stuck(pixels):
        pixels[100:115, 256:] = pixels[:15, 256:]
        return pixels

    for image in (ragged_fence(IMAGER), edited(vmat_test("leaf_speed")[0], stuck)):
        found = sort_image(image)
        assert found.content == "unclear" and found.may_be_faulty


def test_the_header_rules_out_kv_and_calculated_images(fence):
    assert may_be_test(fence) and not may_be_test(b"") and not may_be_test(portal_image_bytes(np.eye(99)))
    assert sort_image(edited(fence, ExposureSequence=[item(KVP=100)])).reason == "It is a kV image."


def test_a_small_dose_image_is_not_refused():
    assert sort_image(portal_image_bytes(np.eye(20), taken_at=IMAGER.taken_at)).content == "other"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: edited(data, lambda pixels: 0 * pixels), "blank"),
        (
            lambda data: edited(data, lambda pixels: np.random.default_rng(0).normal(900, 20, pixels.shape)),
            "blank",
        ),
        (
            lambda data: edited(data, lambda pixels: pixels * (np.arange(len(pixels)) < 220)[:, None]),
            "missing",
        ),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: edited(data, PixelData=None), "no image"),
        (lambda data: edited(data, RTImageSID=None), "scale at the isocentre is unknown"),
        (lambda data: edited(data, SOPClassUID="1.2.840.10008.5.1.4.1.1.2"), "not a DICOM RT Image"),
    ],
)
def test_a_bad_file_has_a_message_and_no_verdict(fence, spoil, words):
    found = finding(spoil(fence))
    assert (found.test, found.passed) == ("unknown", None) and words in found.error


def test_stripes_of_a_dark_panel_are_no_pickets(fence):
    stripes = edited(
        fence, lambda pixels: 0 * pixels + np.random.default_rng(0).normal(900, 20, pixels.shape[1])
    )
    assert finding(stripes).test == "unknown"


def test_a_copy_under_another_uid_counts_once(fence):
    assert [one.test for one in findings(fence, edited(fence, SOPInstanceUID="1.2"))] == [
        "picket_fence",
        "unknown",
    ]


def test_the_quick_median_is_scipys():
    values = np.random.default_rng(0).integers(9, size=(30, 40)).astype(np.float32)
    assert np.array_equal(_median_of_nine(values), ndimage.median_filter(values, 3, mode="mirror"))


def test_a_preview_is_a_webp(fence):
    assert preview(fence)[8:12] == b"WEBP"


def test_what_the_site_imports_at_start_is_light():
    code = (
        "import sys; from ml_engine.machine_tests import grouping, performance_check, verdicts; "
        "sys.exit(bool({'pylinac', 'scipy', 'pydicom', 'numba'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
