from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml_engine.errors import InputError
from ml_engine.planning.fields import Field, energy_named, geometry_from
from ml_engine.planning.notation import describe, written
from ml_engine.voltron.geometry import CONFIGURATIONS, PRESETS, name_of, parse_geometry


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,72,144", "0 72 144"),
        ("315°; 45°, 135 -135", "45 135 225 315"),
        ("0 51,4 102,9", "0 51.4 102.9"),
        ("0, 51,4, 102,9", "0 51.4 102.9"),
        ("0;51,43;102,86", "0 51.4 102.9"),
        ("0,51.4,5", "0 5 51.4"),
        ("355,5,20", "5 20 355"),
        ("180,90,0", "0 90 180"),
        ("0,72,144, 216,288", "0 72 144 216 288"),
        ("0\t72\r\n\u221290\u00a0359.99", "0 72 270"),
        ("181:179", "181:179"),
        ("179:181", "181:179"),
        ("181:179,179:181", "181:179"),
        ("179 : 181 CCW", "181:179"),
        ("179:181 cw", "179:181cw"),
        ("150:330", "330:150"),
        ("-60:60", "300:60"),
        ("180:0", "180:0"),
        ("0:360", "0:0cw"),
        ("180,1:179,9 0", "0 180.1:179.9"),
        ("90@-90/10mv 330:30 @ 10", "330:30@10 90@270/10X"),
        ("0 at (1, -2.5, 3) 90", "0 at (1 -2.5 3) 90"),
        (" c5", "45 135 225 315"),
        ("3 Equispaced from 10°", "10 130 250"),
        ("full-arc", "181:179"),
    ],
)
def test_geometries_as_people_type_them(text, expected):
    assert written(parse_geometry(text)) == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("51,4", "write 51.4 for one, or 51 4 for two"),
        ("0,51,4,102,9", "“51,4” may be one number or two"),
        ("0,72 144,216", "“0,72” may be one number or two"),
        ("C9", "such as 0,72,144"),
        ("181-179", "an arc such as 181:179"),
        ("0 72144", "72144 is not an angle"),
        ("90:90", "ends where it starts"),
        ("nan", "not a field"),
        (" , ", "at least one"),
        ("0 equispaced", "1 to 200 fields, not 0"),
        ("201 equispaced", "not 201"),
        ("0/60X", "not a photon energy"),
        ("0 at (1 2)", "three numbers"),
        ("at (1 2 3) 0", "comes after its fields"),
        pytest.param("0 " * 20_000, "at most 20,000 characters", id="long"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(text, reason):
    with pytest.raises(InputError, match=reason):
        parse_geometry(text)


angles = st.floats(0, 360)
places = st.none() | st.tuples(*[st.floats(-2000, 2000)] * 3)
fields = st.builds(Field, angles, st.just(0.0) | angles, angles, places, st.sampled_from(["", "6FFF", "18X"]))


@given(st.lists(fields, min_size=1, max_size=4), st.sampled_from(["HFS", "HFP", "FFS", "FFP"]))
def test_any_geometry_survives_its_notation(chosen, position):
    geometry = geometry_from(chosen)
    assert parse_geometry(written(geometry, position), position) == geometry


@given(st.text("0123456789.,;:@/ -()atcwx", max_size=20))
def test_any_text_gives_a_geometry_or_an_input_error(text):
    with suppress(InputError):
        assert parse_geometry(text)


def test_an_isocentre_is_typed_in_dicom_coordinates_and_kept_on_the_couch():
    (field,) = geometry = parse_geometry("330:30@90/10X at (1 2 3)", "FFS")
    assert field == Field(330, 60, 90, (-3, 2, -1), "10X")
    assert describe(geometry, "FFS") == "arc 330° to 30° clockwise (couch 90°, 10X) about (1, 2, 3) mm"


def test_names():
    assert all(name_of(parse_geometry(name)) == name for name in PRESETS)
    assert {geometry_from(angles) for angles in CONFIGURATIONS.values()} <= set(PRESETS.values())
    names = [name_of(parse_geometry(text)) for text in ("C3", "12 equispaced", "0 90 10:50", "5")]
    assert names == ["9 equispaced", "12 equispaced", "1 arc and 2 beams", "1 beam"]
    assert list(map(energy_named, ("6", "10 mv", "6X-FFF", ""))) == ["6X", "10X", "6FFF", ""]


def test_a_presets_first_angle_keeps_its_sign():
    assert written(parse_geometry("4 equispaced from -30")) == "60 150 240 330"
    assert written(parse_geometry("4-equispaced-from-30")) == "30 120 210 300"
