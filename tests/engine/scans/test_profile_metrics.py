from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import ndtr

from ml_engine.formats.scans import BeamScan
from ml_engine.profiles.compare import Tolerances, agreement, deviations
from ml_engine.profiles.metrics import (
    NotMeasurable,
    depth_dose_metrics,
    measure,
    profile_metrics,
    without_strays,
)
from ml_engine.simulation.scans import SimulatedLinac, Tank, depth_dose, profile

X_MM = np.arange(-80.0, 81)
QUIET = Tank(noise=0, jitter_mm=0)


def field(x_mm=X_MM, width_mm=100, sigma_mm=2.5, centre_mm=0, times=1):
    edges = ndtr((x_mm - centre_mm + width_mm / 2) / sigma_mm) - ndtr(
        (x_mm - centre_mm - width_mm / 2) / sigma_mm
    )
    return BeamScan.from_points("profile", x_mm, 100 * edges * times)


def test_uneven_sampling_is_not_asymmetry():
    found = profile_metrics(field(np.r_[-80:0:1.0, 0:81:2.0]))
    assert found.symmetry_percent == pytest.approx(0, abs=0.01)
    assert found.centre_mm == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("notch_mm", [0, 20])
def test_a_notch_does_not_change_the_width(notch_mm):
    notched = field(times=np.where(abs(X_MM - notch_mm) < 6, 0.4, 1))
    assert profile_metrics(notched).width_mm == pytest.approx(100, abs=0.05)


@given(st.integers(0, 159), st.sampled_from([0, 35, 70, 500]), st.integers(1, 2), st.booleans())
def test_a_stray_reading_moves_no_edge(index, reading, count, fff):
    clean = field(times=1 - fff * abs(X_MM) / 300)
    assume(min(abs(abs(X_MM[index]) - 50), index, 159 - index) > 5)
    signal = clean.signal.copy()
    signal[index : index + count] = reading
    wanted, found = profile_metrics(clean), profile_metrics(replace(clean, signal=signal))
    assert found.shape == wanted.shape
    assert (found.width_mm, found.penumbra_mm) == pytest.approx(
        (wanted.width_mm, wanted.penumbra_mm), abs=0.1
    )


def test_a_stray_reading_is_counted_and_spoils_the_flatness_only_inside_the_field():
    tail, end, inside = (
        profile_metrics(replace(field(), signal=np.where(at_mm == X_MM, 70, field().signal)))
        for at_mm in (-70, 80, 20)
    )
    assert (tail.stray_readings, end.stray_readings, inside.stray_readings) == (1, 1, 1)
    assert tail.flatness_percent < 0.1 and inside.flatness_percent == pytest.approx(100 * 30 / 170, abs=0.1)


def test_a_stray_reading_is_not_a_depth_doses_maximum():
    clean = depth_dose(SimulatedLinac(), 100, QUIET, np.random.default_rng(0))
    found = depth_dose_metrics(replace(clean, signal=np.where(clean.position_mm == 60, 120, clean.signal)))
    assert found == replace(depth_dose_metrics(clean), stray_readings=1)


@pytest.mark.parametrize(
    ("width_mm", "step_mm", "slope"), [(5, 2, 0), (10, 5, 0), (5, 0.5, 0), (120, 10, 0.012)]
)
def test_a_real_peak_is_no_stray(width_mm, step_mm, slope):
    x_mm = np.arange(-80, 80.1, step_mm)
    scan = field(x_mm, width_mm, 1.5, times=np.exp(slope * x_mm))
    assert without_strays(scan) is scan


def test_a_small_field_on_a_coarse_grid():
    found = profile_metrics(field(width_mm=10.5, sigma_mm=1.5))
    assert found.width_mm == pytest.approx(10.5, abs=0.03)
    assert (found.penumbra_left_mm, found.penumbra_right_mm) == pytest.approx((2.525, 2.525), abs=0.03)


def test_a_repeated_row_changes_nothing():
    assert measure(field(np.r_[X_MM, 50][::-1])) == measure(field())


@pytest.mark.parametrize("fff", [False, True])
def test_half_a_profile_has_a_message_and_no_metrics(fff):
    whole = profile(SimulatedLinac(10, fff=fff), 300, 100, None, QUIET, np.random.default_rng(0))
    for keep in (whole.position_mm >= 0, whole.position_mm < 155, abs(whole.position_mm) < 155):
        metrics, message = measure(
            replace(whole, position_mm=whole.position_mm[keep], signal=whole.signal[keep])
        )
        assert metrics is None and message.startswith("partial profile")


@given(st.floats(20, 100), st.floats(1.2, 4), st.floats(-10, 10))
def test_error_function_edges_give_their_own_numbers(width_mm, sigma_mm, centre_mm):
    found = profile_metrics(field(X_MM, width_mm + 20, sigma_mm, centre_mm / 2))
    assert (found.width_mm, found.centre_mm) == pytest.approx((width_mm + 20, centre_mm / 2), abs=0.06)
    assert found.penumbra_mm == pytest.approx(1.683 * sigma_mm, abs=0.06)


def test_flatness_and_symmetry_of_a_tilt():
    found = profile_metrics(field(sigma_mm=1.5, times=1 + X_MM / 4000))
    assert (found.flatness_percent, found.symmetry_percent) == pytest.approx((1, 2), abs=0.02)


def test_an_fff_beam_is_measured_at_its_inflections_whatever_the_file_says():
    scan = profile(SimulatedLinac(10, fff=True), 300, 100, None, QUIET, np.random.default_rng(0))
    found = profile_metrics(replace(scan, fff=False))
    assert (found.shape, found.flatness_percent) == ("FFF", None)
    assert (found.width_mm, found.peak_mm) == pytest.approx((330, 0), abs=0.3)
    assert found.unflatness == pytest.approx(100 / np.interp(132, scan.position_mm, scan.signal), abs=0.01)


def test_depth_dose_landmarks():
    z_mm = np.arange(0.0, 301)
    signal = (1 - np.exp(-z_mm / 4)) * np.exp(-z_mm / 200)
    found = depth_dose_metrics(BeamScan.from_points("depth_dose", z_mm, signal))
    assert found.dmax_mm == pytest.approx(4 * np.log(51), abs=0.4)
    assert found.pdd_100_percent == pytest.approx(100 * signal[100] / signal.max(), abs=0.05)


def test_gamma_and_the_penumbra_difference():
    same, wider = (agreement(field(), field(sigma_mm=sigma_mm, centre_mm=3)) for sigma_mm in (2.5, 3.5))
    assert same.pass_rate == 100 and wider.pass_rate < 90
    assert wider.penumbra_mm == pytest.approx(1.683, abs=0.03)


@pytest.mark.parametrize(
    ("scan", "regions"),
    [
        (field(centre_mm=0.8), []),
        (field(centre_mm=2.3), ["penumbra"]),
        (field(times=np.where(abs(X_MM - 25) < 5, 1.025, 1)), ["high dose"]),
        (BeamScan.from_points("profile", X_MM, field().signal + 3.5 * (X_MM > 65)), ["tail"]),
    ],
)
def test_each_mppg_region_has_its_own_tolerance(scan, regions):
    assert deviations(field(), scan).exceeded(Tolerances()) == regions


def test_a_tilt_is_a_fault_of_dose_not_of_the_edge():
    assert deviations(field(), field(times=1 + X_MM / 1600)).exceeded(Tolerances()) == ["high dose"]


def test_a_five_millimetre_field_can_be_compared():
    assert deviations(field(X_MM / 4, 5, 1), field(X_MM / 4, 5, 1, 0.5)).penumbra_mm == pytest.approx(
        0.5, abs=0.02
    )


def test_a_shift_within_the_distance_tolerance_passes():
    found = deviations(field(), field(centre_mm=1.9))
    assert found.penumbra_mm == pytest.approx(1.9, abs=0.05)
    assert found.exceeded(Tolerances()) == []


def test_depth_doses_are_compared_and_half_profiles_are_not():
    first, second = (
        depth_dose(SimulatedLinac(energy), 100, QUIET, np.random.default_rng(0)) for energy in (6, 10)
    )
    assert deviations(first, first).high_dose_percent == 0
    assert deviations(first, second).exceeded(Tolerances()) == ["high dose"]
    with pytest.raises(NotMeasurable):
        deviations(field(), field(X_MM[80:]))
