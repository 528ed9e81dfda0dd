import contextlib
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf

from ml_engine.criteria import STANDARD
from ml_engine.errors import InputError
from ml_engine.formats.rtimage import parse_rt_image
from ml_engine.gamma import pass_rate
from ml_engine.portal import PortalMaps, compare
from ml_engine.simulation.portal_file import portal_image_bytes

NOON = datetime.fromisoformat("2025-06-13 12:00")


def field(size=120, pixel_mm=1.0, centre_mm=(0, 0)):
    """An off-centre wedged field, so that any flip or turn shows."""
    axis = (np.arange(size) - (size - 1) / 2) * pixel_mm
    x, y = np.meshgrid(axis + centre_mm[0], axis + centre_mm[1])
    return (
        (erf((x + 10) / 3) - erf((x - 40) / 3))
        * (erf((y + 35) / 3) - erf((y - 5) / 3))
        * (1 + x / 200 + y / 300)
    )


def compared(dose, pixel_mm=1.0, **tags):
    predicted = portal_image_bytes(
        field(), PatientID="A1", ReferencedBeamNumber=1, plan_uid="1.2", sid_mm=1500
    )
    measured = portal_image_bytes(dose, pixel_mm, **{"taken_at": NOON, "sid_mm": 1500, **tags})
    return compare(parse_rt_image(predicted), parse_rt_image(measured))


def test_the_rates_are_those_of_the_arrays_and_the_maps_are_kept():
    measured = field() * 1.035
    maps = PortalMaps.from_bytes(compared(measured).to_bytes())
    expected = [pass_rate(field(), measured, 1, criteria) for criteria in STANDARD]
    assert maps.pass_rates == pytest.approx(expected, abs=0.1)
    assert expected[3] < 70 < expected[0]
    assert maps.gamma.shape == (4, len(maps.y_mm), len(maps.x_mm))
    lit = maps.predicted > 30
    assert maps.x_mm[lit.any(axis=0)][[0, -1]] == pytest.approx([-10, 40], abs=1)
    assert maps.y_mm[lit.any(axis=1)][[0, -1]] == pytest.approx([-35, 5], abs=1)


@pytest.mark.parametrize(
    ("dose", "pixel_mm", "tags"),
    [
        (field(300, 0.4), 0.4, {}),
        (field(centre_mm=(10, -20)), 1, {"XRayImageReceptorTranslation": [15, -30, -500]}),
        (field(centre_mm=(10, -20)), 1, {"RTImagePosition": [-74.25, 59.25]}),
        (field()[:, ::-1], 1, {"RTImageOrientation": [-1, 0, 0, 0, -1, 0]}),
        (np.rot90(field()), 1, {"XRayImageReceptorAngle": 90}),
        (
            field(240, 0.5)[:, ::3],
            0.5,
            {"ImagePlanePixelSpacing": [0.75, 2.25], "RTImagePosition": [-89.625, 89.625]},
        ),
    ],
    ids=["finer", "moved", "cropped", "mirrored", "turned", "oblong pixels"],
)
def test_geometry_comes_from_each_file(dose, pixel_mm, tags):
    assert np.nanmax(compared(dose, pixel_mm, **tags).gamma) < 0.2


@pytest.mark.parametrize(
    "dose", [field() / 2, field()[::-1], field(centre_mm=(8, 8))], ids=["half", "flip", "shift"]
)
def test_faults_are_not_normalised_or_aligned_away(dose):
    assert compared(dose).pass_rates.max() < 80


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PatientID": "B2"}, "different patients"),
        ({"ReferencedBeamNumber": 2}, "different beams"),
        ({"plan_uid": "1.3"}, "different plans"),
        ({"taken_at": None}, "given as measured is a predicted"),
        ({"RescaleType": "US"}, "different dose units"),
        ({"sid_mm": 1000}, "predicted at 1500 mm"),
        ({"XRayImageReceptorTranslation": [-60, 0, -500]}, "covers only"),
        ({"RTImageSID": None}, "no RTImageSID"),
        ({"RTImageOrientation": [0.9, 0, 0.43, 0, -1, 0]}, "right angles"),
        ({"Rows": 60000, "Columns": 60000}, "pixels a side"),
        ({"Rows": 400}, "damaged"),
        ({"NumberOfFrames": 9}, "several frames"),
        ({"LossyImageCompression": "01"}, "compressed with loss"),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.2"}, "not a DICOM RT Image"),
    ],
)
def test_a_pair_that_cannot_be_compared_is_refused(tags, cause):
    with pytest.raises(InputError, match=cause):
        compared(field() * 1.01, **tags)


def test_an_image_is_not_compared_with_itself():
    image = parse_rt_image(portal_image_bytes(field(), ImageType=["DERIVED", "SECONDARY", "PORTAL"]))
    with pytest.raises(InputError, match="same image"):
        compare(image, image)


SMALL = portal_image_bytes(field(12, 9), 9, taken_at=NOON, plan_uid="1.2", ReferencedBeamNumber=1)


@settings(max_examples=200)
@given(st.integers(128, len(SMALL) - 1), st.binary(min_size=1, max_size=3))
def test_damage_raises_only_input_errors(start, patch):
    with contextlib.suppress(InputError):
        image = parse_rt_image(SMALL[:start] + patch + SMALL[start + len(patch) :])
        assert np.isfinite(image.values).all() and np.isfinite(image.steps_mm).all()


@pytest.mark.parametrize(
    ("words", "tags", "kind"),
    [
        (["ORIGINAL", "PRIMARY", "PORTAL"], {}, "measured"),
        (["DERIVED", "SECONDARY", "PORTAL"], {"taken_at": NOON}, "measured"),
        (["DERIVED", "SECONDARY", "PORTAL"], {}, ""),
        (["ORIGINAL", "PRIMARY", "PORTAL"], {"RescaleType": "US"}, ""),
        (["ORIGINAL", "PRIMARY", "PORTAL", "CALCULATED_DOSE"], {}, "predicted"),
    ],
)
def test_an_acquired_image_in_dose_units_is_a_measurement(words, tags, kind):
    assert parse_rt_image(portal_image_bytes(field(12, 9), ImageType=words, **tags)).kind == kind
