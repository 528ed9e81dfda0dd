"""Varian's Results.csv."""

import pytest

from ml_engine.errors import InputError
from ml_engine.machine_tests.performance_check import is_performance_check, read_performance_check
from ml_engine.simulation.machine_tests import performance_check

FOLDER, DATA = performance_check(energy="10FFF", output_percent=-1.5, leaf_errors_mm={(0, 30): 1.2})
TEXT = DATA.decode()


def test_the_folder_names_the_check_and_a_failed_leaf_is_found():
    check = read_performance_check(DATA, FOLDER)
    assert (check.serial_number, check.taken_at, check.energy) == ("1234", "2025-03-03T07:30:00", "10FFF")
    assert (check.template, check.output_percent, check.passed) == ("GeometryCheck", -1.5, False)
    failed = [(one.label, one.bank, one.leaf) for one in check.readings if not one.passed]
    assert failed == [("MLC max offset B", 0, None), ("Leaf B30 offset", 0, 30)]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace(", ", ";").replace(".", ",").encode("cp1252"),
        TEXT.replace(", ", "\t").encode("utf-16"),
        f"Morning check\n\n{TEXT.replace('Pass', 'PASS')}\n\n".encode("utf-8-sig"),
    ],
)
def test_a_spreadsheets_copy_reads_the_same(saved):
    assert is_performance_check(saved) and read_performance_check(saved) == read_performance_check(DATA)


@pytest.mark.parametrize(
    ("row", "passed"), [("2.5, 2, Pass", False), ("1, 2, Fail", False), ("1.9, 2, Warning", True)]
)
def test_value_and_verdict_must_agree_for_a_pass(row, passed):
    data = performance_check()[1].replace(b"0.3, 2, Pass", row.encode())
    assert read_performance_check(data).passed is passed


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n", "no Machine Performance Check"),
        (TEXT.splitlines()[0], "no results"),
        (TEXT[: TEXT.index("Pass")], "row 2 has no evaluation"),
        ("\n".join(TEXT.splitlines()[:3]), "cut short"),
        ("\n".join(TEXT.splitlines()[:60]), "cut short"),
        (TEXT.replace("-1.5", "NaN"), "row 3 has no number"),
        (TEXT + "BeamGroup/BeamOutputChange [%], 0, 2, Pass", "second, different result"),
        ("x" * 2**21, "larger than"),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        read_performance_check(text.encode())


def test_real_checks(real_data):
    paths = sorted(real_data.glob("machine-qa/mpc/*/Results.csv"))
    checks = [read_performance_check(path.read_bytes(), path.parent.name) for path in paths]
    assert [(one.energy, one.output_percent, len(one.readings), one.passed) for one in checks] == [
        ("6E", -0.11, 2, True),
        ("15X", -0.82, 3, True),
        ("6X", -0.1, 192, True),
    ]
