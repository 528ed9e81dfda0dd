import io
from contextlib import suppress

import numpy as np
import openpyxl
import pytest

from ml_engine.errors import InputError
from ml_engine.formats.scans import NeedsAnswer
from ml_engine.formats.scans.output_factors import TableAnswers, parse_output_factors, read_output_factors

SQUARES = {(50, 50): 0.9, (100, 100): 1.0, (200, 200): 1.1}
MATRIX = {(50, 50): 0.9, (100, 50): 0.94, (50, 100): 0.95, (100, 100): 1.0}


def parse(content, **answers):
    return parse_output_factors(content.encode(), TableAnswers(**answers))


@pytest.mark.parametrize(
    "content",
    [
        "5 0.9\n10 1\n20 1.1",
        "# Linac 1, 2019\n50.0\t\t0.9\n100.0\t1\n200.0\t1.1\n",
        "Output factors; 6 MV\n\nField size (cm);Scp at 100 mm\n5;0,9\n10;1,0\n20;1,1",
        "Field,Factor\n5 x 5 cm,90%\n10 x 10 cm,100%\n20 x 20 cm,110%",
        "5 × 5   0.9\n10 × 10   1\n20 × 20   1.1",
        "No.,Factor,Y (mm),X (mm),Note\n1,0.9,50,50,\n2,1,100,100,reference\n3,1.1,200,200,\n4,,300,300,to do",
        "X,Y,Factor\n40,40,n/a\n50,50,0.9\n100,100,1\n200,200,1.1",
        "Field size (mm),Reading (nC)\n50,18\n100,20\n200,22\n100,20",
        "Field size (cm),5,10,20\nFactor,0.9,1,1.1",
        "#,Field (cm),Factor\n1,5,0.9\n2,10,1\n3,20,1.1\nMeasured with a diode",
    ],
)
def test_lists_as_people_write_them(content):
    assert parse(content) == SQUARES


@pytest.mark.parametrize(
    ("content", "answers"),
    [
        ("Y\\X (cm),5,10\n5,0.9,0.94\n10,0.95,1", {}),
        ("X / Y,50,100\n50,0.9,0.95\n100,0.94,1", {"rows_are": "y"}),
        (",,X,\n,,5,10\nY,5,0.9,0.94\n,10,0.95,1", {}),
        ("Y (mm),50,100\n50,0.9,0.94\n100,0.95,1", {"rows_are": "y"}),
        ("  5 10\n5 0.9 0.95\n10 0.94 1", {"rows_are": "x"}),
        ("0,5,10,20\n5,0.9,0.94,-\n10,0.95,1,", {"rows_are": "y"}),
        ("x,y,factor\n5,5,0.9\n10,5,0.94\n5,10,0.95\n10,10,1", {}),
        ("5x5 0.9\n10x5 0.94\n5x10 0.95\n10x10 1", {}),
    ],
)
def test_x_and_y_are_never_swapped(content, answers):
    assert parse(content, **answers) == MATRIX


def test_a_workbook_with_a_title_and_a_margin():
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in (["6 MV at 10 cm"], [], [None, "Y\\X", 50, 100], [None, 50, 0.9, 0.94], [None, 100, 0.95, 1]):
        book.active.append(row)
    book.save(data)
    assert parse_output_factors(data.getvalue()) == MATRIX


@pytest.mark.parametrize(
    ("content", "answers", "last"),
    [
        ("5 0.5\n10 0.68\n20 0.8", {"unit": "mm"}, ((20, 20), 0.8)),
        (",5,10\n5,0.9,0.94\n10,0.95,1", {"rows_are": "x"}, ((100, 100), 1)),
        ("Field (cm),Sc,Sp\n10,1,1\n20,1.03,1.07", {"column": "sp"}, ((200, 200), 1.07)),
        ("Field (cm),6 MV,10 MV\n10,1,1\n20,1.1,1.07", {"column": "10 MV"}, ((200, 200), 1.07)),
    ],
)
def test_what_is_in_doubt_is_asked(content, answers, last):
    with pytest.raises(NeedsAnswer) as asked:
        parse(content)
    assert asked.value.facts == tuple(answers)
    assert parse(content, **answers).popitem() == last


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no row holds"),
        ("5 O.9\n10 1\n20 1.1", "line 1 has 'O.9'"),
        ("5 0.9\n10 1\n2O 1.1\n30 1.15", "line 3 has '2O'"),
        ("5 0.9\n10 1\n20 11", "line 3 gives a factor of 11"),
        ("5 0.9\n10 1\n15 1.095\n20 1.07", "smaller field has the larger factor"),
        ("5 0.9\n10 1\n5 0.91", "lines 1 and 3"),
        ("Field (cm),Factor\n50,0.9\n100,1", "1000 × 1000 mm"),
        ("5 cm,0.9\n100 mm,1", "some field sizes in cm"),
        ("50,0.9,0.95\n100,1,1\n200,1.1,1.05", "no linac has"),
        ("X,Y,Factor\n50,50,\n100,100,\n150,150,", "no column of factors"),
        ("5 1\n" * 300_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_refused_by_its_line(content, cause):
    with pytest.raises(InputError, match=cause):
        parse(content)


def test_a_damaged_table_gives_factors_or_a_message():
    rng, seen = np.random.default_rng(0), 0
    for content in (
        "Y\\X,5,10\n5,0.9,0.94\n10,0.95,1",
        "x,y,factor\n5,5,0.9\n10,10,1",
        "5x5 0.9\n10 1\n20 1.1",
    ):
        for _ in range(150):
            letters = list(content)
            for index in rng.integers(len(letters), size=2):
                letters[index] = rng.choice(["", ",", "\n", " ", "0", "x", "-", "e999", "%", "."])
            with suppress(InputError):
                assert all(0.1 <= factor <= 1.5 for factor in parse("".join(letters)).values())
                seen += 1
    assert seen > 10


def test_the_real_tables(real_data):
    varian = read_output_factors(real_data / "beams/varian-10mv/field_factors.csv")
    assert (len(varian), varian[50, 400], varian[400, 50]) == (14, 0.9863, 0.9871)
    agility = read_output_factors(real_data / "beams/agility-6mv/of.dat")
    assert (len(agility), agility[10, 10], agility[400, 400]) == (11, 0.69839, 1.17047)
