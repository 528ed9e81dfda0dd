"""Deliver a plan's beam on a simulated linac, with faults if asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ml_engine.delivery.model import NO_JAW_MM, Delivery, LeafLayer, LogField, PlanBeam, angle_difference

INTERVAL_S = 0.02
MAX_SNAPSHOTS = 60_000
LEAF_SPEED_MM_S, JAW_SPEED_MM_S, GANTRY_SPEED_DEG_S = 25.0, 24.0, 6.0
# Together these give errors like a TrueBeam's: under 0.1 mm, largest on moving leaves.
_LAG_S, _LEAF_OFFSET_MM, _LEAF_NOISE_MM = 0.003, 0.01, 0.004
_HOLD_S = 0.4

Leaf = tuple[int, int]  # bank (0 is X1, 1 is X2) and pair from 0, in the first layer


@dataclass(frozen=True)
class Faults:
    """Offsets are positive where they widen the opening."""

    bank_offset_mm: tuple[float, float] = (0.0, 0.0)
    leaf_offsets_mm: Mapping[Leaf, float] = field(default_factory=dict)
    slow_leaves_mm_s: Mapping[Leaf, float] = field(default_factory=dict)  # their top speed
    mu_scale: float = 1.0
    jaw_offset_mm: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)  # X1, X2, Y1, Y2
    gantry_offset_deg: float = 0.0
    collimator_offset_deg: float = 0.0
    couch_offset_deg: float = 0.0
    holds: int = 0
    start_at: float = 0.0  # the fraction of the MU at which a resumed beam begins
    stop_at: float = 1.0  # and at which it is interrupted


NO_FAULTS = Faults()


def deliver(beam: PlanBeam, rng: np.random.Generator, faults: Faults = NO_FAULTS) -> LogField:
    """The field as a trajectory log would record it."""
    plan, beam_mu = beam.delivery, beam.delivery.total_mu
    if (faults.start_at, faults.stop_at) != (0, 1):
        plan = plan.between(faults.start_at * beam_mu, faults.stop_at * beam_mu)
    index, held = _timeline(plan, 1400 if "FFF" in beam.energy else 600, faults.holds, rng)
    truncated = len(index) > MAX_SNAPSHOTS
    planned = plan.at(index[:MAX_SNAPSHOTS])
    count = len(planned.mu)

    mu = planned.mu * faults.mu_scale
    mu[1:] += rng.normal(0, 0.004, count - 1) * (np.diff(mu) > 0)
    jaws_mm = (
        planned.jaws_mm + rng.normal(0, 0.002, (count, 4)) + np.multiply(faults.jaw_offset_mm, [-1, 1, -1, 1])
    )
    delivered = Delivery(
        mu=np.maximum.accumulate(mu),
        layers=tuple(_leaves(layer, faults, n == 0, rng) for n, layer in enumerate(planned.layers)),
        jaws_mm=np.where(np.abs(planned.jaws_mm) == NO_JAW_MM, planned.jaws_mm, jaws_mm),
        gantry_deg=(planned.gantry_deg + rng.normal(faults.gantry_offset_deg, 0.02, count)) % 360,
        collimator_deg=(planned.collimator_deg + rng.normal(faults.collimator_offset_deg, 0.002)) % 360,
        couch_deg=None if planned.couch_deg is None else (planned.couch_deg + faults.couch_offset_deg) % 360,
        wedge_in=planned.wedge_in,
    )
    return LogField(
        name=beam.name,
        planned=planned,
        delivered=delivered,
        interval_s=INTERVAL_S,
        beam_held=held[:count],
        beam_number=beam.number,
        energy=beam.energy,
        beam_mu=beam_mu,
        start_mu=faults.start_at * beam_mu,
        interrupted=faults.stop_at < 1 and not truncated,
        truncated=truncated,
    )


def _timeline(
    plan: Delivery, mu_per_min: float, holds: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each snapshot's fractional control point, and whether it is held. The slowest axis sets the pace."""
    needs_s = [
        np.diff(plan.mu) * 60 / mu_per_min,
        np.abs(angle_difference(plan.gantry_deg[1:], plan.gantry_deg[:-1])) / GANTRY_SPEED_DEG_S,
        np.abs(np.diff(plan.jaws_mm, axis=0)).max(axis=1) / JAW_SPEED_MM_S,
    ]
    for bank_mm in plan.banks_mm:
        needs_s.append(np.abs(np.diff(bank_mm, axis=0)).max(axis=1) / LEAF_SPEED_MM_S)
    # Whole snapshots for each step, so that no sample mixes a segment with the move to the next.
    ticks = np.r_[0, np.cumsum(np.maximum(np.ceil(np.max(needs_s, axis=0) / INTERVAL_S), 1))]
    index = np.interp(np.arange(ticks[-1] + 1), ticks, np.arange(len(ticks)))
    rising = np.diff(np.interp(index, np.arange(len(ticks)), plan.mu), prepend=0) > 0
    repeats, on = np.ones(len(index), int), np.flatnonzero(rising)
    repeats[rng.choice(on, min(holds, len(on)), replace=False)] += round(_HOLD_S / INTERVAL_S)
    index = np.repeat(index, repeats)
    return index, ~np.repeat(rising, repeats) | (np.diff(index, prepend=-1) == 0)


def _leaves(layer: LeafLayer, faults: Faults, first_layer: bool, rng: np.random.Generator) -> LeafLayer:
    banks = []
    for bank, (outward, expected) in enumerate(((-1, layer.x1_mm), (1, layer.x2_mm))):
        actual = expected - np.diff(expected, axis=0, prepend=expected[:1]) * (_LAG_S / INTERVAL_S)
        actual += _LEAF_NOISE_MM * rng.standard_normal(actual.shape, np.float32)
        actual += rng.normal(outward * faults.bank_offset_mm[bank], _LEAF_OFFSET_MM, actual.shape[1])
        for (side, pair), speed_mm_s in faults.slow_leaves_mm_s.items():
            if first_layer and side == bank:
                actual[:, pair] = _follow(actual[:, pair].tolist(), speed_mm_s * INTERVAL_S)
        for (side, pair), offset_mm in faults.leaf_offsets_mm.items():
            if first_layer and side == bank:
                actual[:, pair] += outward * offset_mm
        banks.append(actual)
    return LeafLayer(layer.boundaries_mm, *banks)


def _follow(targets_mm: list[float], step_mm: float) -> list[float]:
    path_mm = targets_mm[:1]
    for target_mm in targets_mm[1:]:
        path_mm.append(min(max(target_mm, path_mm[-1] - step_mm), path_mm[-1] + step_mm))
    return path_mm
