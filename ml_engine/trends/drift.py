"""Finds leaves that are leaving their own history. docs/trends.md gives the method and its error rates.

Each day is judged on that day and earlier ones alone, so a replay gives the warnings that daily runs would have.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from operator import attrgetter
from typing import Literal

import numpy as np

from ml_engine.delivery.limits import Limits
from ml_engine.trends.control import MOVING_RANGES
from ml_engine.trends.leaves import OFFSET, OWN_OFFSET, OWN_RMS, RMS, median

DriftKind = Literal["offset", "rms", "bank"]

# In days on which the leaf was exposed.
RECENT_DAYS, LEAST_BASELINE_DAYS, BASELINE_DAYS = 3, 5, 20
LEARNING_DAYS = LEAST_BASELINE_DAYS + RECENT_DAYS
UNSEEN_DAYS = 30  # calendar days without the leaf in use, after which its warning lapses

DEVIATIONS = 5.0
SHARE_OF_ROOM = 0.25  # of the way from the baseline to the tolerance
LEAST_SHARE_OF_LIMIT = 0.1
_MAD_TO_DEVIATION = 1.4826
_NEVER = date.max.toordinal()


@dataclass(frozen=True, eq=False)
class History:
    """One motion's days on one machine, oldest first, with no MLC service among them."""

    motion: str
    days: Sequence[date]
    summaries_mm: np.ndarray  # (day, 4, bank, pair), from leaves.summarise_day
    limits: Sequence[Limits]  # those in force on each day


@dataclass(frozen=True)
class LeafDrift:
    """An episode of drift in a leaf, or in a bank if ``pair`` is None. Its figures are those of ``last_day``."""

    bank: int
    pair: int | None
    pairs: int
    kind: DriftKind
    motion: str
    first_day: date
    last_day: date
    change_mm: float  # from the baseline; an offset is positive where it widens the opening
    level_mm: float  # the error that the tolerance applies to
    limit_mm: float
    ended_on: date | None  # the day on which it was seen to be back, or lapsed

    @property
    def is_over(self) -> bool:
        return self.ended_on is not None


def _against_baseline(values_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The recent median, the baseline's median and its deviation, for (day, leaf) values. NaN until known."""
    order = np.argsort(np.isnan(values_mm), axis=0, kind="stable")
    seen = np.take_along_axis(values_mm, order, 0)  # each leaf's own days first
    recent, baseline, deviation = found = np.full((3, *seen.shape), np.nan, seen.dtype)
    windows = np.lib.stride_tricks.sliding_window_view(seen, RECENT_DAYS, axis=0)
    recent[RECENT_DAYS - 1 :] = np.sort(windows)[..., RECENT_DAYS // 2]
    steps = np.abs(np.diff(seen[:BASELINE_DAYS], axis=0))
    # The baseline stops growing, or it would follow a slow drift. Moving ranges hardly feel one that began in it.
    for days in range(LEAST_BASELINE_DAYS, min(BASELINE_DAYS, len(seen) - RECENT_DAYS) + 1):
        baseline[days + RECENT_DAYS - 1 :] = median(seen[:days], 0)
        deviation[days + RECENT_DAYS - 1 :] = steps[: days - 1].mean(0) * MOVING_RANGES / 3
    np.put_along_axis(found, order[None], found.copy(), 1)
    found[:, np.isnan(values_mm)] = np.nan
    return found[0], found[1], found[2]


def _episodes(
    history: History,
    kind: DriftKind,
    own_mm: np.ndarray,
    error_mm: np.ndarray,
    limit_of: Callable[[Limits], float],
    lapse_days: np.ndarray,
) -> Iterator[LeafDrift]:
    limit_mm = np.array([limit_of(limits) for limits in history.limits])[:, None]
    ordinals = np.array([day.toordinal() for day in history.days])
    days, _, width = own_mm.shape
    recent_mm, baseline_mm, deviation_mm = _against_baseline(own_mm.reshape(days, -1))
    level_mm, usual_mm, _ = _against_baseline(np.where(np.isnan(own_mm), np.nan, error_mm).reshape(days, -1))
    change_mm = recent_mm - baseline_mm
    if kind != "bank":
        # A new plan changes many leaves' errors at once, and a fault changes few.
        deviation_mm = np.maximum(deviation_mm, _MAD_TO_DEVIATION * median(np.abs(change_mm), 1))
    room_mm = limit_mm - np.sign(change_mm) * usual_mm
    least_mm = np.maximum(SHARE_OF_ROOM * room_mm, LEAST_SHARE_OF_LIMIT * limit_mm)
    threshold_mm = np.maximum(DEVIATIONS * deviation_mm, least_mm)
    size_mm = change_mm if kind == "rms" else np.abs(change_mm)
    beyond = size_mm > threshold_mm
    for leaf in np.flatnonzero(beyond.any(0)).tolist():
        left = np.flatnonzero(np.isfinite(change_mm[:, leaf]))
        while (starts := left[beyond[left, leaf]]).size:
            first, left = starts[0], left[left >= starts[0]]
            # Half of the threshold, so that it does not flicker.
            is_back = size_mm[left[1:], leaf] < threshold_mm[first, leaf] / 2
            next_days = np.append(ordinals[left[1:]], _NEVER)
            ends = np.append(is_back, True) | (lapse_days[left] < next_days)
            stop = int(ends.argmax())
            last, ended = left[stop], min(next_days[stop], lapse_days[left[stop]])
            left = left[stop + 1 :]
            yield LeafDrift(
                bank=leaf // width,
                pair=None if kind == "bank" else leaf % width,
                pairs=history.summaries_mm.shape[-1],
                kind=kind,
                motion=history.motion,
                first_day=history.days[first],
                last_day=history.days[last],
                change_mm=float(change_mm[last, leaf]),
                level_mm=float(level_mm[last, leaf]),
                limit_mm=float(limit_mm[last, 0]),
                ended_on=None if ended == _NEVER else date.fromordinal(ended),
            )


def offset_limit_mm(limits: Limits) -> float:
    """The tolerance that a growing offset meets first: its own, or the RMS's, to which it adds."""
    return min(limits.leaf_offset_mm, limits.leaf_rms_tolerance_mm)


def _of_history(history: History, treatment_days: np.ndarray) -> Iterator[LeafDrift]:
    """The episodes in one motion's history. ``treatment_days`` are all the machine's, as sorted ordinals."""
    if len(history.days) < LEARNING_DAYS:
        return
    # For each day, when a warning lapses if its leaf is not in use again.
    waited = [day.toordinal() + UNSEEN_DAYS for day in history.days]
    lapse_days = np.append(treatment_days, _NEVER)[np.searchsorted(treatment_days, waited, "right")]
    values_mm = history.summaries_mm.astype(np.float32).swapaxes(0, 1)
    yield from _episodes(
        history, "offset", values_mm[OWN_OFFSET], values_mm[OFFSET], offset_limit_mm, lapse_days
    )
    rms_limit_mm = attrgetter("leaf_rms_tolerance_mm")
    yield from _episodes(history, "rms", values_mm[OWN_RMS], values_mm[RMS], rms_limit_mm, lapse_days)
    if history.motion != "sliding_window":  # there a bank's mean error is its lag, which is the plan's doing
        bank_mm, bank_limit_mm = median(values_mm[OFFSET], -1), attrgetter("bank_offset_tolerance_mm")
        yield from _episodes(history, "bank", bank_mm, bank_mm, bank_limit_mm, lapse_days)


def _joined(earlier: LeafDrift, later: LeafDrift) -> LeafDrift:
    told = max(earlier, later, key=lambda one: (not one.is_over, one.kind != "rms", one.last_day))
    return replace(
        told,
        first_day=earlier.first_day,
        last_day=max(earlier.last_day, later.last_day),
        ended_on=earlier.ended_on and later.ended_on and max(earlier.ended_on, later.ended_on),
    )


def drifts(histories: Sequence[History]) -> list[LeafDrift]:
    """Find each leaf's episodes of drift, oldest first, joining those that several statistics or motions show."""
    treatment_days = np.unique([day.toordinal() for history in histories for day in history.days])
    found = (one for history in histories for one in _of_history(history, treatment_days))
    by_leaf: dict[tuple[int, int | None, int], list[LeafDrift]] = {}
    for drift in sorted(found, key=lambda one: one.first_day):
        spells = by_leaf.setdefault((drift.bank, drift.pair, drift.pairs), [])
        if spells and drift.first_day < (spells[-1].ended_on or date.max):
            drift = _joined(spells.pop(), drift)
        spells.append(drift)
    return sorted((one for spells in by_leaf.values() for one in spells), key=lambda one: one.first_day)
