"""A logged field in a few hundred frames, to chart its leaf errors and to play it back."""

from dataclasses import dataclass

import numpy as np

from ml_engine.delivery import tracking
from ml_engine.delivery.model import LogField

MOST_FRAMES = 400


@dataclass(frozen=True, eq=False)
class Replay:
    """Each frame stands for a stretch of the samples in which MU were given. Pairs run layer after layer."""

    time_s: np.ndarray  # (frames,), of the log, which leaves out pauses
    share: np.ndarray  # (frames,), of this log's MU so far
    gantry_deg: np.ndarray
    collimator_deg: np.ndarray
    jaws_mm: np.ndarray  # (frames, 4)
    edges_mm: np.ndarray  # (pairs, 2): the lower and upper side of each pair
    expected_mm: np.ndarray  # (frames, bank, pairs)
    actual_mm: np.ndarray
    # The largest in each stretch, so that no spike is lost. Positive is too open; NaN is behind a jaw.
    error_mm: np.ndarray


def replay(field: LogField, technique: str) -> Replay | None:
    """By the same rules as the field's leaf errors. None if it has no leaves, or gave no MU."""
    mu, planned, delivered = tracking.weighing_mu(field, technique), field.planned, field.delivered
    rows = 1 + np.flatnonzero(np.diff(mu) > 0)
    if not (planned.layers and rows.size):
        return None
    expected_mm, actual_mm = (
        np.concatenate([np.stack([one.x1_mm[at], one.x2_mm[at]], axis=1) for one in d.layers], axis=2)
        for d, at in ((planned, rows - tracking.lag_rows(field)), (delivered, rows))
    )
    is_exposed = []
    for layer in planned.layers:
        first, end = (pairs[rows, None] for pairs in tracking.exposed_pairs(field, layer.boundaries_mm))
        pairs = np.arange(len(layer.boundaries_mm) - 1)
        is_exposed.append((first <= pairs) & (pairs < end))
    error_mm = np.where(np.hstack(is_exposed)[:, None], actual_mm - expected_mm, np.nan)
    error_mm[:, 0] *= -1
    starts = np.unique(np.linspace(0, len(rows), MOST_FRAMES, endpoint=False).astype(int))
    most_mm, least_mm = np.fmax.reduceat(error_mm, starts), np.fmin.reduceat(error_mm, starts)
    shown = rows[starts]
    return Replay(
        time_s=shown * field.interval_s,
        share=mu[shown] / mu[-1],
        gantry_deg=delivered.gantry_deg[shown],
        collimator_deg=delivered.collimator_deg[shown],
        jaws_mm=delivered.jaws_mm[shown],
        edges_mm=np.vstack([np.c_[one.boundaries_mm[:-1], one.boundaries_mm[1:]] for one in planned.layers]),
        expected_mm=expected_mm[starts],
        actual_mm=actual_mm[starts],
        error_mm=np.where(most_mm >= -least_mm, most_mm, least_mm),
    )
