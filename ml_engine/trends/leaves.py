"""A day's leaf errors in brief. Each leaf is set against its bank, which takes out most of what the plan did."""

from itertools import accumulate

import numpy as np

from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.results import BANKS

# The first axis of a day's summary. "Own" is what is left once the bank's median in the same field is taken off.
OFFSET, RMS, OWN_OFFSET, OWN_RMS = range(4)
# Leaves lag differently in each, so each has a history of its own. Keys but the first are techniques.
MOTIONS = {"still": "Leaves at rest", "sliding_window": "Sliding window", "vmat": "VMAT"}
_LEAST_EXPOSED = 3  # with fewer leaves, a faulty one would move its bank's median


def motion_of(technique: str) -> str:
    """The key in ``MOTIONS`` under which a technique's leaf errors are kept."""
    return technique if technique in MOTIONS else "still"


def median(values: np.ndarray, axis: int) -> np.ndarray:
    """The median of what is not NaN, keeping the axis. Quicker than NumPy's, and silent when all is NaN."""
    ordered, count = np.sort(values, axis), np.isfinite(values).sum(axis, keepdims=True)
    below, above = (np.take_along_axis(ordered, rank, axis) for rank in ((count - 1) // 2, count // 2))
    return (below + above) / 2


def summarise_day(mean_mm: np.ndarray, rms_mm: np.ndarray) -> np.ndarray:
    """The day's median errors as (4, bank, pair), from (fields, bank, pair) errors that are NaN where hidden."""
    errors_mm = np.stack([mean_mm, rms_mm])
    enough = np.isfinite(errors_mm).sum(-1, keepdims=True) >= _LEAST_EXPOSED
    own_mm = np.where(enough, errors_mm - median(errors_mm, -1), np.nan)
    return median(np.concatenate([errors_mm, own_mm]), 1)[:, 0]


def dicom_leaf_name(bank: int, pair: int | None, pairs: int) -> str:
    """A leaf's name in months that were signed before vendors' names were used. None is the whole bank."""
    if pair is None:
        return f"Leaf bank {BANKS[bank]}"
    for mlc in MLCS.values():
        *starts, total = accumulate((len(edges) - 1 for edges in mlc.boundaries_mm), initial=0)
        if total == pairs and len(starts) > 1:
            layer = sum(start <= pair for start in starts)
            return f"Leaf {pair - starts[layer - 1] + 1} of bank {BANKS[bank]} in layer {layer}"
    return f"Leaf {pair + 1} of bank {BANKS[bank]}"
