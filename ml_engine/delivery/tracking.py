"""How closely the linac followed its own expected values."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from ml_engine.delivery.model import Delivery, LogField, angle_difference
from ml_engine.delivery.results import LeafErrors

_P95_SAMPLES = 500
_EXPOSED_MM = 0.5
_LEAST_EXPOSURE = 0.02  # of the MU; a leaf that shows for less has too few samples to judge


@dataclass(frozen=True)
class Holds:
    count: int
    seconds: float


def lag_rows(field: LogField) -> int:
    """A Dynalog's positions are compared with the previous row's expected ones."""
    return int(field.log_format == "dynalog")


def weighing_mu(field: LogField, technique: str) -> np.ndarray:
    """The cumulative MU by which leaf errors are weighted."""
    mu = np.ascontiguousarray(field.delivered.mu, float)
    if lag_rows(field) and technique == "step_and_shoot":
        # While the beam is held, a Dynalog expects the leaves at the next segment already.
        steps = np.diff(mu, prepend=0) * ~field.beam_held
        mu = np.cumsum(steps) if steps.any() else mu
    return mu


def exposed_pairs(field: LogField, edges_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, the first of a layer's pairs that the Y jaws expose, and the one after the last."""
    bottom_mm = np.minimum(field.planned.jaws_mm[:, 2], field.delivered.jaws_mm[:, 2]) + _EXPOSED_MM
    top_mm = np.maximum(field.planned.jaws_mm[:, 3], field.delivered.jaws_mm[:, 3]) - _EXPOSED_MM
    return np.searchsorted(edges_mm[1:], bottom_mm), np.searchsorted(edges_mm[:-1], top_mm)


def leaf_errors(field: LogField, technique: str) -> tuple[LeafErrors, ...]:
    """The leaf errors of each layer."""
    lag, mu = lag_rows(field), weighing_mu(field, technique)
    p95_rows = np.searchsorted(mu, (np.arange(_P95_SAMPLES) + 0.5) / _P95_SAMPLES * mu[-1])
    found = []
    for planned, delivered in zip(field.planned.layers, field.delivered.layers, strict=True):
        pairs = len(planned.boundaries_mm) - 1
        first, end = exposed_pairs(field, planned.boundaries_mm)
        sums, sampled_mm = np.zeros((2, 4, pairs)), np.full((2, pairs, _P95_SAMPLES), np.inf, np.float32)
        for bank, positions in enumerate(
            ((planned.x1_mm, delivered.x1_mm), (planned.x2_mm, delivered.x2_mm))
        ):
            expected, actual = (np.require(values, np.float32, ["C", "W"]) for values in positions)
            _accumulate(mu, expected, actual, lag, first, end, p95_rows, sums[bank], sampled_mm[bank])
        weight, total, squares, largest = sums.transpose(1, 0, 2)
        weight = np.where(weight > _LEAST_EXPOSURE * mu[-1], weight, np.nan)
        sampled_mm.sort()
        rank = (0.95 * np.isfinite(sampled_mm).sum(axis=2, keepdims=True)).astype(int)
        p95 = np.take_along_axis(sampled_mm, rank, axis=2)[..., 0]
        found.append(
            LeafErrors(
                rms_mm=np.sqrt(squares / weight),
                p95_mm=np.where(np.isnan(weight) | np.isinf(p95), np.nan, p95),
                max_mm=np.where(np.isnan(weight), np.nan, largest),
                mean_mm=total / weight * [[-1], [1]],
            )
        )
    return tuple(found)


@njit(cache=True, nogil=True)
def _accumulate(
    mu: np.ndarray,
    expected: np.ndarray,
    actual: np.ndarray,
    lag: int,
    first: np.ndarray,
    end: np.ndarray,
    p95_rows: np.ndarray,
    sums: np.ndarray,
    sampled_mm: np.ndarray,
) -> None:
    weight, total, squares, largest = sums[0], sums[1], sums[2], sums[3]
    for t in range(1, len(mu)):
        step_mu = mu[t] - mu[t - 1]
        if step_mu > 0:
            for pair in range(first[t], end[t]):
                error = actual[t, pair] - expected[t - lag, pair]
                weight[pair] += step_mu
                total[pair] += step_mu * error
                squares[pair] += step_mu * error * error
                largest[pair] = max(largest[pair], abs(error))
    for sample, t in enumerate(p95_rows):
        for pair in range(first[t], end[t]):
            sampled_mm[pair, sample] = abs(actual[t, pair] - expected[t - lag, pair])


def axis_errors(planned: Delivery, delivered: Delivery) -> list[float]:
    """RMS errors weighted by MU: jaws X1, X2, Y1 and Y2 in mm, then gantry and collimator in degrees."""
    errors = np.vstack(
        [
            (delivered.jaws_mm - planned.jaws_mm).T,
            angle_difference(delivered.gantry_deg, planned.gantry_deg),
            angle_difference(delivered.collimator_deg, planned.collimator_deg),
        ]
    )
    return _rms(errors, delivered).tolist()


def couch_error_deg(planned: Delivery, delivered: Delivery) -> float | None:
    """The RMS error weighted by MU, or None when the log does not record the couch."""
    if planned.couch_deg is None or delivered.couch_deg is None:
        return None
    return float(_rms(angle_difference(delivered.couch_deg, planned.couch_deg), delivered))


def _rms(errors: np.ndarray, delivered: Delivery) -> np.ndarray:
    return np.sqrt((errors[..., 1:] ** 2 * np.diff(delivered.mu)).sum(axis=-1) / delivered.total_mu)


def holds(field: LogField) -> Holds:
    """Count the beam holds between the first and last MU, leaving out the moves between segments."""
    mu, planned = field.delivered.mu, field.planned
    start, end = np.searchsorted(mu, [1e-3 * mu[-1], (1 - 1e-3) * mu[-1]])
    held = np.r_[False, field.beam_held[start:end], False]
    begins, ends = (start + np.flatnonzero(held[1:] != held[:-1])).reshape(-1, 2).T
    before = np.maximum(begins - 1, 0)
    moved_mm = np.abs(planned.jaws_mm[ends] - planned.jaws_mm[before]).max(axis=1)
    for bank in planned.banks_mm:
        moved_mm = np.maximum(moved_mm, np.abs(bank[ends] - bank[before]).max(axis=1))
    # Sliding leaves cover up to 2 mm while a hold begins and ends.
    step = (moved_mm > 2) & (ends - begins > 2)
    return Holds(int((~step).sum()), float((ends - begins)[~step].sum() * field.interval_s))
