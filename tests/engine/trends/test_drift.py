import warnings
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks import drift as simulated
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.technique import technique
from ml_engine.delivery.tracking import leaf_errors
from ml_engine.formats import read_log
from ml_engine.trends.drift import History, drifts
from ml_engine.trends.leaves import dicom_leaf_name, median, motion_of, summarise_day

DAYS = [date(2025, 1, 1) + timedelta(days=number) for number in range(400)]


def history(offsets_mm, lags_mm=0.04, motion="vmat"):
    """One field a day, from (day, bank, pair) offsets."""
    mean_mm = offsets_mm + np.random.default_rng(0).normal(0, 0.005, offsets_mm.shape)
    days = [
        summarise_day(mean[None], rms[None])
        for mean, rms in zip(mean_mm, np.hypot(mean_mm, lags_mm), strict=True)
    ]
    return History(motion, DAYS[: len(days)], np.array(days), [Limits()] * len(days))


def ramp(days, onset, mm_a_day, where=(1, 29)):
    offsets_mm = np.zeros((2, 60, days))
    offsets_mm[where] = mm_a_day * np.maximum(np.arange(days) - onset, 0)
    return offsets_mm.transpose(2, 0, 1)


@pytest.mark.parametrize(("onset", "mm_a_day"), [(20, 0.05), (20, -0.02), (20, 0.001), (0, 0.01)])
def test_a_leaf_is_named_before_its_limit_however_slow_or_early_its_drift(onset, mm_a_day):
    (found,) = drifts([history(ramp(onset + int(0.3 / abs(mm_a_day)), onset, mm_a_day))])
    assert (found.bank, found.pair, found.kind, found.is_over) == (1, 29, "offset", False)
    assert found.change_mm * mm_a_day > 0


def test_a_leaf_that_starts_near_its_limit_is_named_sooner():
    offsets_mm = ramp(33, 20, 0.005)
    assert drifts([history(offsets_mm)]) == []
    offsets_mm[:, 1, 29] += 0.27
    assert [one.pair for one in drifts([history(offsets_mm)])] == [29]


def test_a_sluggish_leaf_shows_in_its_rms_and_a_quickened_one_is_no_fault():
    lags_mm = 0.2 + ramp(35, 20, 0.008) - ramp(35, 20, 0.012, (0, 5))
    assert [(one.pair, one.kind) for one in drifts([history(0 * lags_mm, lags_mm)])] == [(29, "rms")]


def test_a_bank_is_one_warning_and_so_is_a_leaf_seen_in_two_motions():
    assert [(one.bank, one.pair) for one in drifts([history(ramp(35, 20, 0.01, 0))])] == [(0, None)]
    assert len(drifts([history(ramp(35, 20, 0.02), motion=motion) for motion in ("vmat", "still")])) == 1


def test_one_bad_day_is_no_drift_and_a_leaf_that_returns_is_over():
    offsets_mm = np.zeros((60, 2, 60))
    offsets_mm[25, 0, 3] = offsets_mm[30:40, 0, 7] = offsets_mm[50:, 0, 7] = 0.3
    found = drifts([history(offsets_mm)])
    assert [(one.pair, one.first_day, one.is_over) for one in found] == [
        (7, DAYS[31], True),
        (7, DAYS[51], False),
    ]


def test_a_leaf_is_judged_on_its_own_days_and_lapses_when_long_unused():
    offsets_mm = ramp(100, 30, 0.01)
    offsets_mm[::2, 1, 29] = offsets_mm[60:, 1, 29] = np.nan
    assert [one.is_over for days in (70, 100) for one in drifts([history(offsets_mm[:days])])] == [
        False,
        True,
    ]


def test_a_replay_dates_a_warning_as_daily_runs_would():
    offsets_mm = ramp(40, 12, 0.01)
    first_seen = next(days for days in range(1, 40) if drifts([history(offsets_mm[:days])]))
    assert drifts([history(offsets_mm)])[0].first_day == DAYS[first_seen - 1]


@pytest.fixture(scope="module")
def plans():
    return simulated.plan_library(12, np.random.default_rng(7))


@pytest.mark.parametrize("linac", simulated.TRACKING)
def test_healthy_simulated_leaves_raise_under_one_warning_a_machine_month(plans, linac):
    figures = simulated.measure(plans, simulated.TRACKING[linac], patients=4, machines=2, seed=7)
    assert figures["false_a_month"] < 1
    assert figures["limit_in_60_days"]["warned_first"] == "2/2"


def test_real_fields_dealt_into_days_raise_nothing_until_a_leaf_is_moved(real_data):
    fields = []
    for path in sorted((real_data / "logs/truebeam-m120").glob("*.bin")):
        for field in read_log(path).fields:
            (errors,) = leaf_errors(field, kind := technique(field.planned))
            fields.append(simulated.FieldErrors(motion_of(kind), errors.mean_mm, errors.rms_mm))
    assert len(fields) == 25
    rng = np.random.default_rng(0)
    courses = [list(rng.choice(fields, 4)) for _ in range(12)]  # each repeats for a month
    days = [course for course in courses for _ in range(simulated.MONTH_DAYS)]
    assert simulated.warnings(days, "trajectory") == []
    assert simulated.days_of_notice(days, "trajectory", onset=60, days_to_limit=30) >= 10


@given(arrays(float, (3, 5), elements=st.floats(-9, 9) | st.just(np.nan)), st.integers(0, 1))
def test_median_is_numpys(values, axis):
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(
            median(values, axis), np.nanmedian(values, axis, keepdims=True), atol=1e-12
        )


def test_leaves_of_two_layers_are_named_as_in_findings():
    assert dicom_leaf_name(0, 27, 57) == "Leaf 28 of bank X1 in layer 1"
    assert dicom_leaf_name(1, 28, 57) == "Leaf 1 of bank X2 in layer 2"
    assert dicom_leaf_name(1, 28, 60) == "Leaf 29 of bank X2"


@pytest.mark.parametrize("seed", range(6))
def test_later_days_never_change_which_warnings_stood_on_an_earlier_one(seed):
    rng = np.random.default_rng(seed)
    offsets_mm = np.zeros((100, 2, 60))
    for pair in range(6):
        for value_mm, most_days in ((0.3, 60), (0.3, 20), (np.nan, 50)):
            start = rng.integers(10, 70)
            offsets_mm[start : start + rng.integers(3, most_days), 0, pair] = value_mm

    def standing(found, day):
        return {
            (one.pair, one.first_day)
            for one in found
            if one.first_day <= day and (not one.is_over or day < one.ended_on)
        }

    in_the_end = drifts([history(offsets_mm)])
    assert in_the_end
    for days in range(20, 100, 4):
        day = DAYS[days - 1]
        assert standing(drifts([history(offsets_mm[:days])]), day) == standing(in_the_end, day)
