from dataclasses import replace

import numpy as np
import pytest

from ml_engine.errors import InputError
from ml_engine.formats.scans import EXPORTS, parse_scans, read_scans, write_scans
from ml_engine.profiles.metrics import curve, depth_dose_metrics, profile_metrics
from ml_engine.profiles.preparation import (
    centre,
    find_parts,
    join,
    shift,
    smooth,
    symmetrise,
    with_parts_joined,
)
from ml_engine.simulation.scans import SimulatedLinac, Tank, depth_dose, profile


def a_profile(noise=0.0, off_mm=0.0, seed=0, field_mm=100, linac=None, **facts):
    tank = Tank(noise=noise, jitter_mm=0)
    scan = profile(linac or SimulatedLinac(), field_mm, 50, None, tank, np.random.default_rng(seed), **facts)
    return replace(scan, position_mm=scan.position_mm + off_mm)


def a_depth_dose(noise=0.0, field_mm=100):
    return depth_dose(SimulatedLinac(), field_mm, Tank(noise=noise), np.random.default_rng(0))


def part(scan, start_mm, end_mm, gain=1.0):
    kept = (scan.position_mm >= start_mm) & (scan.position_mm <= end_mm)
    return replace(scan, position_mm=scan.position_mm[kept], signal=gain * scan.signal[kept])


@pytest.mark.parametrize("seed", range(5))
def test_parts_on_any_scales_and_in_any_order_join_into_the_whole(seed):
    rng, whole = np.random.default_rng(seed), a_depth_dose()
    first_mm, second_mm = rng.integers(40, 80), rng.integers(150, 220)
    parts = [
        part(whole, 0, first_mm),
        part(whole, first_mm - 10, second_mm, rng.uniform(0.5, 2)),
        part(whole, second_mm - 5, 300, rng.uniform(0.5, 2)),
    ]
    other = a_depth_dose(field_mm=200)
    found = with_parts_joined([parts[index] for index in rng.permutation(3)] + [other])
    assert len(found) == 2 and found[1] is other
    np.testing.assert_array_equal(found[0].position_mm, whole.position_mm)
    np.testing.assert_allclose(found[0].signal, whole.signal, rtol=1e-4)
    found = depth_dose_metrics(found[0])
    assert found.pdd_20_10 == pytest.approx(whole.signal[200] / whole.signal[100], rel=1e-4)


def test_what_does_not_belong_together_is_not_joined():
    whole = a_depth_dose()
    upper, lower = part(whole, 0, 60), part(whole, 30, 300)
    bent = replace(lower, signal=lower.signal * np.exp(-lower.position_mm / 300))
    for other, cause in [
        (replace(lower, ssd_mm=900), "differ in their beam"),
        (replace(lower, field_mm=(100, 120)), "differ in their beam"),
        (part(whole, 59, 300), "must overlap"),
        (whole, "adds nothing"),
        (bent, "differ in shape"),
        (a_profile(), "two or more depth doses"),
    ]:
        with pytest.raises(InputError, match=cause):
            join([upper, other])
    assert find_parts([whole, part(whole, 0, 297), part(whole, 2, 300)]) == []


def test_the_real_halves_join_into_the_scanners_own_curve(real_data):
    found = with_parts_joined(read_scans(real_data / "beams/truebeam-6mv/depth_doses.csv"))
    assert len(found) == 24
    for ours, theirs in zip(found[::2], found[1::2], strict=True):
        assert ours.processing and not theirs.processing
        np.testing.assert_allclose(ours.signal, theirs.signal, rtol=0.012)


def test_a_shift_is_in_iec_sense_whichever_way_the_file_runs():
    scan = a_profile(off_mm=1.0, mirrored=True)  # 1 mm to the left
    assert profile_metrics(shift(scan, 3)).centre_mm == pytest.approx(2, abs=0.01)
    assert centre(scan).processing == ("centred by +1.00 mm",)
    assert profile_metrics(centre(scan)).centre_mm == pytest.approx(0, abs=0.01)
    deeper = (
        depth_dose_metrics(a_depth_dose()).dmax_mm - depth_dose_metrics(shift(a_depth_dose(), -1.8)).dmax_mm
    )
    assert deeper == pytest.approx(1.8, abs=0.11)


@pytest.mark.parametrize("field_mm", [10, 40, 200])
@pytest.mark.parametrize("width_mm", [5, 30])
def test_smoothing_keeps_the_penumbra_and_the_peak(field_mm, width_mm):
    scan = a_profile(field_mm=field_mm)
    before, after = profile_metrics(scan), profile_metrics(smooth(scan, width_mm))
    assert after.penumbra_mm == pytest.approx(before.penumbra_mm, abs=0.05)
    assert np.abs(smooth(scan, width_mm).signal - scan.signal).max() < 0.3


@pytest.mark.parametrize("make", [a_profile, a_depth_dose])
def test_smoothing_halves_the_noise(make):
    clean, noisy = make(), make(noise=0.005)
    errors = [np.std(scan.signal - clean.signal) for scan in (noisy, smooth(noisy, 20))]
    assert errors[1] < 0.55 * errors[0]


def test_symmetrising_an_offset_profile_does_not_widen_its_penumbra():
    scan = a_profile(off_mm=2.3, linac=SimulatedLinac(slope_per_mm=2e-4))
    before, after = profile_metrics(scan), profile_metrics(symmetrise(scan))
    assert before.symmetry_percent > 1.4 and after.symmetry_percent < 0.01
    assert after.penumbra_mm == pytest.approx(before.penumbra_mm, abs=0.1)
    assert after.centre_mm == pytest.approx(before.centre_mm, abs=0.01)


@pytest.mark.parametrize("ends_mm", [(-5, 200), (-200, 0)])
def test_half_a_profile_is_mirrored_about_the_axis(ends_mm):
    whole = a_profile()
    found = symmetrise(part(whole, *ends_mm))
    np.testing.assert_allclose(curve(found)(whole.position_mm), whole.signal, atol=0.01)


def test_nothing_hides_a_fault_or_a_wedge():
    for act, scan, cause in [
        (symmetrise, a_profile(linac=SimulatedLinac(slope_per_mm=6e-4)), "sides differ"),
        (symmetrise, a_profile(wedge_deg=15), "wedge's slope"),
        (symmetrise, a_profile(wedge_deg=15, wedge_direction="left"), "wedge's slope"),
        (symmetrise, part(a_profile(), 20, 200), "does not run from the beam's axis"),
        (symmetrise, a_depth_dose(), "not a profile"),
        (centre, a_profile(off_mm=15), "too far"),
        (centre, a_profile(field_centre_mm=(5.0, 0.0)), "not centred"),
        (lambda scan: shift(scan, float("nan")), a_profile(), "at most"),
        (lambda scan: smooth(scan, 2), a_profile(), "too far apart"),
    ]:
        with pytest.raises(InputError, match=cause):
            act(scan)
    assert symmetrise(a_profile(wedge_deg=15, wedge_direction="gun")).processing == ("symmetrised",)


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_says_what_was_done(export):
    whole = a_depth_dose()
    scans = [
        symmetrise(smooth(centre(a_profile(off_mm=1.0)))),
        shift(join([part(whole, 0, 60), part(whole, 50, 300, 0.5)]), -1.8),
    ]
    assert [scan.processing for scan in parse_scans(write_scans(scans, export))] == [
        ("centred by -1.00 mm", "smoothed over 10 mm", "symmetrised"),
        ("joined at 50 to 60 mm with the deeper part scaled by 2", "shifted by -1.8 mm"),
    ]
