import csv

import pytest

from ml_engine.errors import InputError
from ml_engine.trends.control import process_limits


def test_limits_of_498_real_plans(real_data):
    with (real_data / "qa-results/plans_498.csv").open(encoding="utf-8-sig") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["plan_order"]))
    assert len(rows) == 498
    found = process_limits([float(row["gpr_3_3"]) for row in rows])
    assert (found.mean, found.moving_range, found.lower, found.action_percent) == pytest.approx(
        (98.615, 1.892, 93.583, 92.145), abs=5e-4
    )


def test_limits_worked_by_hand():
    found = process_limits([98, 100, 96])
    assert (found.lower, found.upper) == pytest.approx((98 - 2.66 * 3, 98 + 2.66 * 3))
    assert found.action_percent == pytest.approx(100 - 3 * 8**0.5)
    assert process_limits([96, 98, 100]).moving_range == 2  # order matters


@pytest.mark.parametrize("values", [[], [99], [99, float("nan")]])
def test_no_limits_without_two_numbers(values):
    with pytest.raises(InputError):
        process_limits(values)
