"""Rows that wait for "replace or keep both" are remembered until someone chooses."""

import pytest

from apps.measurements import selectors
from apps.measurements.services import undoing

HEADER = "Patient ID,Plan,Field,Date,Pass rate,DD (%),DTA (mm),Threshold (%),Normalisation,Device"


def sheet(*rates):
    rows = (f"007,Prostate,F{n},2026-03-02,{rate},3,2,10,global,EPID" for n, rate in enumerate(rates))
    return "\n".join([HEADER, *rows])


def held():
    return [(one.name, one.held_rows) for one in selectors.undecided_sheets()]


@pytest.mark.parametrize("choice", [["--keep-both"], ["--replace", "A typo"], None])
def test_held_rows_wait_with_the_latest_file_until_a_choice(db, run, choice):
    run(sheet(99, 98))
    assert held() == []
    run(sheet(89, 98), name="monday.csv")
    assert held() == [("monday.csv", 1)]
    run(sheet(99, 98))
    assert held() == [("monday.csv", 1)]
    run(sheet(89, 98, 97), name="tuesday.csv")
    assert held() == [("tuesday.csv", 1)]
    if choice:
        run(sheet(89, 98, 97, 96), *choice)
    else:
        undoing.undo(None, selectors.undecided_sheets().get(), "The wrong file")
    assert held() == []
