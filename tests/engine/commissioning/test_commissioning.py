"""Holding out, validation, output factors, the leaf gap and the command. The fit itself has its own tests."""

import json
from dataclasses import replace

import numpy as np
import pytest

from ml_engine.beams.model import BeamModel
from ml_engine.commissioning import factors as factor_checks
from ml_engine.commissioning.holding_out import held_out_sizes
from ml_engine.commissioning.inputs import FitInputs, GivenFactors
from ml_engine.commissioning.leaf_gap import tune_gap
from ml_engine.commissioning.procedure import commission
from ml_engine.commissioning.validation import curve_errors
from ml_engine.dose.fitting import OutputFactors
from ml_engine.errors import InputError
from ml_engine.formats.scans import write_scans
from qaplatform import cli
from tests.engine.commissioning.tank import BEAM, calculated_scans, depth_dose, profile, skip_the_fit

# Typical of 6 MV, 100 mm deep.
TOTAL = {40: 0.865, 60: 0.92, 100: 1.0, 200: 1.105}
PHANTOM = {40: 0.915, 60: 0.95, 100: 1.0, 200: 1.07}


def squares(*sides_mm):
    return {(side_mm, side_mm) for side_mm in sides_mm}


def given(values, **facts):
    return GivenFactors(values=[((side, side), value) for side, value in values.items()], **facts)


def changed(scan, where, by):
    return replace(scan, signal=scan.signal + by * where(scan.position_mm))


@pytest.mark.parametrize(
    ("calculated", "figure", "error"),
    [
        (changed(profile(), lambda x: np.exp(-(((x - 25) / 8) ** 2)), 3), "in_field_percent", 3),
        (changed(profile(), lambda x: np.clip((x - 60) / 10, 0, 1), 4), "tail_percent", 4),
        (changed(profile(), lambda x: np.exp(-(((x - 43) / 1.5) ** 2)), 0.9), "shoulder_percent", 0.9),
        (profile(off_mm=1.5), "penumbra_position_mm", 1.5),
        (profile(sigma_mm=3.2), "penumbra_width_mm", 1.72),
    ],
)
def test_each_region_of_a_profile_is_measured_in_its_own_unit(calculated, figure, error):
    errors = curve_errors(profile(), replace(calculated, signal=calculated.signal / 70))
    assert errors[figure] == pytest.approx(error, abs=0.15)
    assert figure == "in_field_percent" or errors["in_field_percent"] < 0.6


def test_a_depth_dose_is_judged_locally_and_only_beyond_its_maximum():
    measured = depth_dose(start_mm=0)
    calculated = changed(
        measured, lambda z: measured.signal * ((z > 100) * (z - 100) / 200 - 9 * (z < 3)), 0.03
    )
    assert curve_errors(measured, calculated) == {"depth_dose_percent": pytest.approx(3, abs=0.05)}


def test_a_penumbra_too_wide_to_measure_has_no_width():
    errors = curve_errors(profile(200, sigma_mm=9), profile(200, sigma_mm=10))
    assert "penumbra_width_mm" not in errors and errors["penumbra_position_mm"] == pytest.approx(
        0.85, abs=0.15
    )


def test_half_a_profile_is_judged_in_the_field_alone():
    halves = [
        replace(scan, position_mm=scan.position_mm[75:], signal=scan.signal[75:])
        for scan in (profile(), profile(tilt_per_mm=0.0005))
    ]
    assert curve_errors(*halves) == {"in_field_percent": pytest.approx(2, abs=0.1)}


@pytest.mark.parametrize(
    ("depth_doses", "profiles", "with_factors", "held_out"),
    [
        ((50, 100, 150, 200, 400), (50, 100, 150, 200, 400), (), (150,)),
        ((40, 70, 100, 200, 300, 400), (), (), (200,)),
        ((40, 100, 400), (40, 100, 400), (), ()),
        ((40, 100, 200, 400), (40, 60, 100, 200), (), (60,)),  # 200 mm is the widest profile
        ((50, 100, 150, 400), (50, 100, 150, 400), (40, 50, 70, 80, 100, 120, 150, 400), (120, 150)),
    ],
)
def test_sizes_are_held_out_between_those_that_are_fitted(depth_doses, profiles, with_factors, held_out):
    found = held_out_sizes(squares(*depth_doses), squares(*profiles), squares(*with_factors))
    assert found == squares(*held_out)


def test_the_fit_never_sees_what_is_held_out_and_the_validation_does(monkeypatch):
    shown, scans = skip_the_fit(monkeypatch), list(calculated_scans())
    scans[2] = changed(scans[2], lambda z: scans[2].signal * np.exp(-(((z - 60) / 10) ** 2)), 0.05)
    inputs = FitInputs(
        name="Ours",
        energy="6X",
        mlc=BEAM.mlc,
        gap_mm=0,
        factors=given({40: 43.25, 100: 50}, depth_mm=100, ssd_mm=900),
        held_out_mm=None,
    )
    result = commission({"tank": scans}, inputs)
    ((curves, factors),) = shown
    assert {one.curve.field_mm for one in curves} == squares(30, 50) and set(factors.factors) == squares(100)
    validation = result.validation
    assert validation.worst("depth_dose_percent", held_out=True) == pytest.approx(
        100 * (1 - 1 / 1.05), abs=0.05
    )
    assert validation.worst("depth_dose_percent", held_out=False) == pytest.approx(0, abs=0.05)
    assert [(one.measured, one.is_held_out) for one in validation.factors] == [(0.865, True)]
    assert validation.factors[0].calculated == pytest.approx(0.865, abs=0.02)
    assert (result.beam.name, result.beam.leaves.gap_mm) == ("Ours", 0)
    notes = " ".join(result.notes)
    assert "transmission is the shipped" in notes and "No calibration" in notes and "leaf gap" not in notes


@pytest.mark.parametrize(
    ("table", "is_used", "words"),
    [
        (given(TOTAL), True, "taken as measured 100 mm deep at SSD 900 mm"),
        (given(PHANTOM), False, "look like phantom scatter factors"),
        (given(PHANTOM, is_certain=True), True, "all the same"),
        (
            given(PHANTOM, kind="phantom"),
            True,
            "head's scatter, which is part of every output factor, is the shipped",
        ),
        (given(TOTAL, kind="phantom"), False, "look like total output factors"),
        (given(TOTAL | {200: 1.31}), False, "for 200×200 mm the factor is 1.310"),
    ],
)
def test_factors_that_are_not_what_they_are_taken_for_stay_out_of_the_fit(monkeypatch, table, is_used, words):
    def typical(self, beam):
        return [(PHANTOM if self.phantom_only else TOTAL)[side] for side, _ in self.factors]

    monkeypatch.setattr(OutputFactors, "calculated", typical)
    used, notes = factor_checks.factors_to_fit(table, BEAM, 900, False)
    assert bool(used) == is_used and words in " ".join(notes)


def test_a_large_table_is_thinned_and_one_without_its_reference_is_refused():
    sides = range(10, 401, 10)
    matrix = GivenFactors(values=[((x, y), 1) for x in sides for y in sides])
    kept = factor_checks.table_of(matrix, 900, False).factors
    assert len(kept) <= 41 and squares(20, 100, 400) <= set(kept) and min(map(min, kept)) == 20
    with pytest.raises(InputError, match="lack the 100 × 100 mm field"):
        factor_checks.table_of(given({40: 0.9}), 900, False)


def known(percent_per_mm, gap_mm):
    return lambda beam: 1 + percent_per_mm / 100 * (beam.leaves.gap_mm - gap_mm)


def test_the_gap_is_tuned_on_the_doses_that_depend_on_it():
    beam, result = tune_gap(BEAM.with_leaves(gap_mm=1.4), [known(4, 1.9), known(2, 2.4), known(0.1, 0)])
    assert beam == BEAM.with_leaves(gap_mm=2.0) and (result.before_mm, result.after_mm) == (1.4, 2.0)
    assert list(vars(result.doses[0]).values()) == pytest.approx([-2, 0.4, 4, 2], abs=0.03)


@pytest.mark.parametrize(
    ("dose", "words"), [(known(0.2, 1), "too little"), (known(2, 4.5), "lies elsewhere")]
)
def test_a_gap_does_not_hide_another_error(dose, words):
    with pytest.raises(InputError, match=words):
        tune_gap(BEAM, [dose])


def test_the_command_writes_a_beam_and_goes_on_past_a_bad_file(tmp_path, monkeypatch, capsys):
    def run(*more):
        words = [
            *tmp_path.glob("*.csv"),
            "--energy",
            "6mv",
            "--mlc",
            "Millennium 120",
            "--out",
            tmp_path / "beam",
        ]
        monkeypatch.setattr("sys.argv", ["qaplatform", "fit_beam", *map(str, words), *more])
        return cli.main(), *capsys.readouterr()

    skip_the_fit(monkeypatch)
    scans = [replace(scan, ssd_mm=None) for scan in calculated_scans()[:2]]
    (tmp_path / "tank.csv").write_bytes(write_scans(scans, "csv"))
    assert run() == (1, "", "the scans of 6X do not state their SSD: give --ssd-mm\n")
    (tmp_path / "empty.csv").touch()
    status, out, err = run(
        "--ssd-mm", "900", "--cgy-per-mu", "0.8", "--calibration-depth-mm", "100", "--json"
    )
    report = json.loads(out)
    assert status == 1 and err.startswith(report["errors"][0]) and err.startswith("empty.csv: ")
    assert len(report["curves"]) == 2 and any("No output factors" in note for note in report["notes"])
    beam = BeamModel.load(tmp_path / "beam")
    assert (beam.energy, beam.mlc, beam.calibration.gy_per_mu) == ("6X", "millennium120", 0.008)
    assert "already holds a beam model" in run("--ssd-mm", "900")[2]
