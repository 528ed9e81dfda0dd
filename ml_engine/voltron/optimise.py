"""Beamlet weights that meet the goals: projected L-BFGS on squared misses."""

from dataclasses import dataclass

import numpy as np

from ml_engine.progress import Progress
from ml_engine.voltron.pencil import Influence

MAX_ITERATIONS = 500
MEMORY = 10
TOLERANCE = 1e-5  # stop once a step lowers the cost by less than this share, on average over a round
ROUND = 20  # steps between two looks at every point
WATCH_SHARE = 0.1  # a point within this share of the highest goal dose of its ceiling is watched


@dataclass(frozen=True)
class Wishes:
    """One row per goal and point. The cost is the sum of ``weight × miss²``."""

    point: np.ndarray
    dose_gy: np.ndarray
    weight: np.ndarray
    floor_gy: np.ndarray  # the least that a miss can be: 0 under a ceiling, −∞ for a prescription

    def at(self, rows: np.ndarray) -> "Wishes":
        return Wishes(self.point[rows], self.dose_gy[rows], self.weight[rows], self.floor_gy[rows])


class _Cost:
    """The cost over the points that are, or may soon be, missing a goal. Most of a body is far from it."""

    def __init__(self, influence: Influence, wishes: Wishes, weights: np.ndarray) -> None:
        dose_gy = influence.beam_doses(weights).sum(axis=0)[wishes.point]
        margin_gy = WATCH_SHARE * wishes.dose_gy[wishes.floor_gy < 0].max()
        near = dose_gy > np.maximum(wishes.dose_gy - margin_gy, wishes.dose_gy / 2)
        self.wishes = wishes.at(np.flatnonzero(near | (wishes.floor_gy < 0)))
        self.influence = influence.at(self.wishes.point)

    def value(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost, and its derivative by each point's dose."""
        dose_gy = self.influence.beam_doses(weights).sum(axis=0)
        miss_gy = np.maximum(dose_gy - self.wishes.dose_gy, self.wishes.floor_gy)
        slope = 2 * self.wishes.weight * miss_gy
        return float(np.sum(slope * miss_gy, dtype=float)) / 2, slope


def _direction(gradient: np.ndarray, steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The two-loop recursion; the newest pair comes last. einsum keeps BLAS's threads out of small sums."""

    def dot(a: np.ndarray, b: np.ndarray) -> float:
        return np.einsum("i,i", a, b)

    curvatures = np.einsum("ij,ij->i", steps, changes)
    usable = np.flatnonzero(curvatures > 0)
    direction, shares = -gradient, {}
    for pair in usable[::-1]:
        shares[pair] = dot(steps[pair], direction) / curvatures[pair]
        direction -= shares[pair] * changes[pair]
    if len(usable):
        direction *= curvatures[usable[-1]] / dot(changes[usable[-1]], changes[usable[-1]])
    for pair in usable:
        direction += (shares[pair] - dot(changes[pair], direction) / curvatures[pair]) * steps[pair]
    return direction


def optimise(influence: Influence, wishes: Wishes, progress: Progress) -> np.ndarray:
    """Starting from no dose, without preconditioning, picks the gentlest of equally good plans."""
    weights = np.zeros(len(influence.beamlets), np.float32)
    steps, changes = np.zeros((2, MEMORY, len(weights)), np.float32)
    looked_at = np.inf
    for iteration in range(MAX_ITERATIONS):
        if iteration % ROUND == 0 or iteration in (1, 3, 6, 12):
            progress(iteration / MAX_ITERATIONS, "optimising beamlets")
            cost = _Cost(influence, wishes, weights)
            value, slope = cost.value(weights)
            gradient = cost.influence.transpose(slope)
            if iteration % ROUND == 0:
                if abs(looked_at - value) <= TOLERANCE * ROUND * value:
                    break
                looked_at = value
        free = (weights > 0) | (gradient < 0)
        order = np.roll(np.arange(MEMORY), -iteration)
        direction = _direction(gradient * free, steps[order] * free, changes[order] * free)
        if (
            iteration == 0
        ):  # no curvature is known yet: scale the step so that the doses are of the right size
            dose_gy = cost.influence.beam_doses(direction).sum(axis=0) * cost.wishes.weight
            if not dose_gy.any():
                break
            direction *= np.sum(cost.wishes.dose_gy * cost.wishes.weight) / dose_gy.sum()
        for length in 0.4 ** np.arange(12, dtype=np.float32):
            trial = np.maximum(weights + length * direction, 0)
            trial_value, slope = cost.value(trial)
            if trial_value < value:
                break
        else:
            continue  # nothing helps among the watched points; the next look at all of them decides
        trial_gradient = cost.influence.transpose(slope)
        steps[iteration % MEMORY], changes[iteration % MEMORY] = trial - weights, trial_gradient - gradient
        weights, value, gradient = trial, trial_value, trial_gradient
    return weights
