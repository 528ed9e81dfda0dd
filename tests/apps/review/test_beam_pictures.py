import base64
from dataclasses import replace

import numpy as np
import pytest

from apps.imaging.pictures import pictures_of, slice_at
from apps.review.beam_angles import beams_figure, on_the_couch, towards_source
from apps.review.planned_beams import angles_text, apertures_of
from ml_engine.delivery.model import Delivery, LeafLayer, PlanBeam
from ml_engine.patient.anatomy import Anatomy, Region
from ml_engine.patient.grid import Grid


def delivery(gantry_deg=(0, 0), mu=(0, 100), couch_deg=0, layers=()):
    count = len(mu)
    jaws_mm = np.tile([-20.0, 40, -10, 30], (count, 1))
    angles_deg = np.array(gantry_deg, float), np.zeros(count), np.full(count, float(couch_deg))
    return Delivery(np.array(mu, float), layers, jaws_mm, *angles_deg)


def line_of(figure, number):
    (trace,) = (one for one in figure["data"] if one.get("text", "").startswith(f"Beam {number} "))
    return np.stack(
        [np.frombuffer(base64.b64decode(trace[axis]["bdata"]), "<f4") for axis in "xy"], -1
    ), trace


def sides(figure):
    """The letters at the top and on the right."""
    notes = {(one["x"], one["y"]): one["text"] for one in figure["layout"]["annotations"] if "xref" in one}
    return notes.get((0.5, 1)), notes.get((1, 0.5))


@pytest.fixture
def pictures():
    hu, target = np.full((5, 40, 60), -1000, np.int16), np.zeros((5, 40, 60), bool)
    hu[1:, 10:30, 10:50], target[2, 14:17, 40:45] = 0, True
    regions = (Region.of("PTV", target), Region.of("PTV empty", np.zeros_like(target)))
    return pictures_of(Anatomy(hu, Grid(hu.shape, (3, 2, 4), (-6, -40, -120)), regions))


def test_gantry_0_is_above_and_90_is_on_the_right():
    assert towards_source(np.array([0, 90, 180, 270]), 0) == pytest.approx(
        np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])
    )
    assert towards_source(np.array(90), 90) == pytest.approx([0, 0])  # along the patient


@pytest.mark.parametrize(
    ("position", "letters", "centre_mm"),
    [
        ("HFS", ("A", "L"), (48, -10)),
        ("HFP", ("P", "R"), (-48, 10)),
        ("FFS", ("A", "R"), (-48, -10)),
        ("FFP", ("P", "L"), (48, 10)),
    ],
)
def test_a_beam_ends_at_its_isocentre_as_the_patient_lies(pictures, position, letters, centre_mm):
    beam = PlanBeam(1, "Lateral", delivery((90, 90)), isocentre_mm=(48, -10, 0))
    figure = beams_figure([beam], position, slice_at(pictures, on_the_couch(beam, position)[0]))
    (source, centre), _ = line_of(figure, 1)
    assert centre == pytest.approx(centre_mm)
    assert source[0] > centre[0] + 50 and source[1] == pytest.approx(centre[1])
    assert sides(figure) == letters
    assert figure["layout"]["yaxis"]["range"][0] > figure["layout"]["yaxis"]["range"][1]  # y runs down


def test_the_target_is_outlined_where_it_lies_and_only_on_its_slices(pictures):
    (outline,) = slice_at(pictures, 0).targets["PTV"]
    assert [*outline.min(0), *outline.max(0)] == pytest.approx([38, -13, 58, -7])
    assert slice_at(pictures, 3).targets == slice_at(pictures, -3).targets == {}
    assert slice_at(pictures, -6) is slice_at(pictures, -9) is slice_at(pictures, 9) is None


def test_an_arc_through_0_goes_over_the_top_and_a_turned_couch_is_dotted():
    arc = PlanBeam(1, "Arc", delivery((300, 0, 60), (0, 50, 100)))
    turned = replace(arc, number=2, delivery=delivery(couch_deg=270))
    figure = beams_figure([arc, turned], "", None)
    (ring, first), (_, second) = line_of(figure, 1), line_of(figure, 2)
    assert ring[0, 0] < 0 < ring[-1, 0] and (ring[:, 1] < 0).all()
    assert (first["line"]["dash"], second["line"]["dash"]) == ("solid", "dot")
    assert sides(figure) == (None, None)


@pytest.mark.parametrize(
    ("angles_deg", "text"),
    [
        ([359.99, 359.99], "0°"),
        ([181, 270, 0, 90, 179], "181° to 179°, clockwise"),
        ([30, 330.5], "30° to 330.5°, anticlockwise"),
        ([0, 90, 0], "0° to 0°, turning both ways"),
    ],
)
def test_angles_in_words(angles_deg, text):
    assert angles_text(np.array(angles_deg, float)) == text


def test_each_still_segment_is_drawn_with_y_up_and_cut_by_the_jaws():
    x1_mm = np.array([[-5.0, -30], [-5, -30], [0, 0], [0, 0]])
    x2_mm = np.array([[5.0, 10], [5, 10], [0, 8], [0, 8]])
    layer = LeafLayer(np.array([-20.0, 0, 20]), x1_mm, x2_mm)
    found = apertures_of(delivery((0,) * 4, (0, 30, 30, 100), layers=(layer,)))
    assert [(one.caption, one.path) for one in found.shown] == [
        ("30.0 MU", "M-5.0 0.0H5.0v10.0H-5.0zM-20.0 -20.0H10.0v20.0H-20.0z"),
        ("70.0 MU", "M0.0 -20.0H8.0v20.0H0.0z"),
    ]
    sliding = apertures_of(delivery((0,) * 4, (0, 30, 60, 100), layers=(layer,)))
    assert (found.is_every_segment, sliding.is_every_segment, len(sliding.shown)) == (True, False, 16)
