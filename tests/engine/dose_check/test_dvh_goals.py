import random

import numpy as np
import pytest

from ml_engine.errors import InputError
from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration
from ml_engine.patient.dvh import Dvh
from ml_engine.planning.dvh_goals import parse_goal, parse_goals

# 200 cm³ with doses spread evenly from 0.01 to 60 Gy.
RAMP = Dvh(200.0, np.arange(1, 6001) / 100, np.full(6000, 200 / 6000))


@pytest.mark.parametrize(
    ("written", "text", "value", "is_met"),
    [
        ("D95% >= 50 Gy", "D95% >= 50 Gy", 3, False),
        ("d95 ≥ 250cGy", "D95% >= 2.5 Gy", 3, True),
        ("V20Gy<30%", "V20Gy < 30%", 66.7, False),
        ("V 2000 cGy ≤ 140 cm³", "V20Gy <= 140 cc", 133.35, True),
        ("V90% > 20 %", "V90% > 20%", 25, True),
        ("Dmean < 26,5 Gy", "Dmean < 26.5 Gy", 30, False),
        ("Max < 125%", "Dmax < 125%", 120, True),
        ("D0.03cc < 60 Gy", "D0.03cc < 60 Gy", 60, False),
        ("D20cc < 55 Gy", "D20cc < 55 Gy", 54, True),
        ("Dmedian > 29 Gy", "D50% > 29 Gy", 30, True),
    ],
)
def test_goals_as_clinics_write_them(written, text, value, is_met):
    goal = parse_goal(f"Lung: {written}")
    assert goal.text == text and parse_goal(str(goal)) == goal
    assert goal.value(RAMP, 50) == pytest.approx(value, abs=0.06)
    assert goal.is_met(goal.value(RAMP, 50)) == is_met


def test_a_bare_v_has_its_customary_unit_where_that_is_allowed():
    goals = parse_goals("Lung: V20 < 30%\nPTV: v95 ≥ 98%\nLung: V20% < 30%", customary=True)
    assert [goal.text for goal in goals] == ["V20Gy < 30%", "V95% >= 98%", "V20% < 30%"]
    with pytest.raises(InputError, match="V2000Gy or V2000%"):
        parse_goal("Lung: V2000 < 30%", customary=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("D95% >= 50 Gy", "starts with its structure"),
        ("PTV: D95% >= 50", "limit's unit"),
        ("Lung: V20 < 30%", "V20Gy or V20%"),
        ("Lung: V20Gy < 30 Gy", "A volume is in"),
        ("PTV: D95% > 5000 Gy", "more than any course"),
        ("PTV: D95% > 5,000 cGy", "thousands"),
        ("PTV: D105% > 50 Gy", "more than 100%"),
    ],
)
def test_a_doubtful_goal_is_refused_with_its_line(line, cause):
    with pytest.raises(InputError, match=f"Line 3: .*{cause}"):
        parse_goals(f"Cord: Dmax < 45 Gy\n\n{line}")


def test_a_goal_names_structures_loosely():
    goal = parse_goal("lung_*: Dmean < 20 Gy")
    assert [goal.is_for(name) for name in ("Lung L", "LUNGS-ITV", "Lt Lung")] == [True, True, False]
    assert parse_goal("PTV [boost]: Dmin > 1 Gy").is_for("PTV[boost]")


def test_any_text_gives_goals_or_an_input_error():
    rng, read = random.Random(0), 0
    choices = [
        "DV",
        ["95", ".", "0", "1e9", "2,5"],
        ["%", "Gy", "cc", ""],
        ["<", ">=", "="],
        "05",
        ["%", "Gy", "cc"],
    ]
    for _ in range(1000):
        try:
            goal = parse_goal("A: " + "".join(map(rng.choice, choices)))
        except InputError:
            continue
        read += 1
        assert 0 <= goal.value(RAMP, 50) <= 200
    assert read > 50


@pytest.mark.parametrize(
    "text",
    [
        "-1000 0\n0 1\n1000 1.5",
        "HU,Density\r\n1000,1.5\r\n0,1.0\r\n-1000,0\r\n",
        "Scanner 1\nHU;RED\n−1000;0,0\n0;1,0\n\n1000;1,5;\n",
        "-1000\t0\n0\t1\n1000\t1,5",
        "-1000, 0\n0, 1\n1000, 1.5",
        "-1e3 0\n0 1\n1.0E+03 1.5",
    ],
)
def test_a_calibration_as_people_paste_it(text):
    table = CtCalibration.parse(text, "CT 1")
    assert table.density(np.array([-1024, -500, 500, 3000], np.int16)).tolist() == [0, 0.5, 1.25, 1.5]
    assert CtCalibration.parse(table.as_text(), "CT 1") == table


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0\n1000 1\n2000 1.5", "subtract 1000"),
        ("0 -1000\n1 0\n1.5 1000", "and then a relative density"),
        ("-1000 0\n0 1\n0 1.02\n1000 1.5", "must rise"),
        ("-1000 0\n0 1\n500 1.3\n1000 1.15", "falls between"),
        ("-1000 0\n-500 0.5\n0 1", "from air to bone"),
        ("-1000 0\n0 1\n1000 one and a half", "Line 3"),
        ("", "3 to 200 rows"),
    ],
)
def test_an_unsound_calibration_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        CtCalibration.parse(text, "CT 1")


def test_the_default_calibration_knows_air_lung_and_water():
    densities = DEFAULT_CALIBRATION.density(np.array([-1000, -740, 0], np.int16))
    assert densities == pytest.approx([0, 0.26, 1], abs=0.01)
