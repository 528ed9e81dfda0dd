"""The numbers in an RT Plan's elements, which may be absent, empty or impossible."""

from contextlib import suppress

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.errors import InputError


def optional_numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    """So many numbers, or None. What the linac does not need is no reason to refuse a plan."""
    with suppress(TypeError, ValueError):
        values = np.ravel(dataset.get(keyword)).astype(float)
        if len(values) == count and (np.abs(values) < 1e5).all():
            return tuple(values.tolist())
    return None


def stated_number(dataset: Dataset, keyword: str) -> float | None:
    if (value := dataset.get(keyword)) in (None, ""):
        return None
    if not abs(number := float(value)) < 1e12:
        raise InputError(f"impossible {keyword}")
    return number
