"""Beamlet weights that meet the goals: projected L-BFGS on squared misses."""

from dataclasses import dataclass, fields

import numpy as np
from numba import njit

from ml_engine.progress import Progress
from ml_engine.voltron.pencil import Influence

MAX_ITERATIONS = 500
MEMORY = 10
CONVERGENCE = 1e-5  # stop once a step lowers the cost by less than this share, on average over a round
STEP_LENGTHS = [0.4**tries for tries in range(12)]
ROUND = 20  # steps between two evaluations of every point
WATCH_SHARE = 0.1  # a point within this share of the highest goal dose of its ceiling is watched


@dataclass(frozen=True)
class Objectives:
    """One row per goal and point. The cost is the sum of ``weight × miss²``."""

    point: np.ndarray
    dose_gy: np.ndarray
    weight: np.ndarray
    floor_gy: np.ndarray  # the least that a miss can be: 0 under a ceiling, −∞ for a prescription

    @classmethod
    def joined(cls, parts: tuple["Objectives", ...]) -> "Objectives":
        return cls(
            *(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls))
        )

    def cost(self, dose_gy: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost of a dose per row, and its derivative by each of those doses."""
        miss_gy = np.maximum(dose_gy - self.dose_gy, self.floor_gy)
        slope = 2 * self.weight * miss_gy
        return float(np.sum(slope * miss_gy, dtype=float)) / 2, slope

    def at(self, rows: np.ndarray) -> "Objectives":
        return Objectives(self.point[rows], self.dose_gy[rows], self.weight[rows], self.floor_gy[rows])


class _Cost:
    """The cost over the points that are, or may soon be, missing a goal. Most of a body is far from it."""

    def __init__(self, influence: Influence, objectives: Objectives, weights: np.ndarray) -> None:
        dose_gy = influence.beam_doses(weights).sum(axis=0)[objectives.point]
        margin_gy = WATCH_SHARE * objectives.dose_gy[objectives.floor_gy < 0].max()
        near = dose_gy > np.maximum(objectives.dose_gy - margin_gy, objectives.dose_gy / 2)
        self.objectives = objectives.at(np.flatnonzero(near | (objectives.floor_gy < 0)))
        self.influence = influence.at(self.objectives.point)

    def value(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        return self.objectives.cost(self.influence.beam_doses(weights).sum(axis=0))


@njit(cache=True, fastmath=True)
def _dot(a: np.ndarray, b: np.ndarray, free: np.ndarray) -> np.float32:
    total = np.float32(0)
    for at in range(len(a)):
        total += a[at] * b[at] * free[at]
    return total


@njit(cache=True, fastmath=True)
def _add(total: np.ndarray, times: np.float32, values: np.ndarray) -> None:
    for at in range(len(total)):
        total[at] += times * values[at]


@njit(cache=True, error_model="numpy")
def _direction(
    gradient: np.ndarray, free: np.ndarray, steps: np.ndarray, changes: np.ndarray, oldest: int
) -> np.ndarray:
    """The two-loop recursion over the weights that are free to move."""
    direction, scale = -gradient, np.float32(0)
    curvatures, shares = np.zeros(MEMORY, np.float32), np.zeros(MEMORY, np.float32)
    for age in range(MEMORY - 1, -1, -1):
        pair = (oldest + age) % MEMORY
        curvatures[pair] = _dot(steps[pair], changes[pair], free)
        if curvatures[pair] > 0:
            shares[pair] = _dot(steps[pair], direction, free) / curvatures[pair]
            _add(direction, -shares[pair], changes[pair])
            if scale == 0:
                scale = curvatures[pair] / _dot(changes[pair], changes[pair], free)
    if scale > 0:
        direction *= scale
    for age in range(MEMORY):
        pair = (oldest + age) % MEMORY
        if curvatures[pair] > 0:
            _add(
                direction, shares[pair] - _dot(changes[pair], direction, free) / curvatures[pair], steps[pair]
            )
    return direction * free


def optimise(influence: Influence, objectives: Objectives, progress: Progress) -> np.ndarray:
    """Find the beamlet weights. Starting from no dose, without preconditioning, picks the gentlest good plan."""
    weights = np.zeros(len(influence.beamlets), np.float32)
    steps, changes = np.zeros((2, MEMORY, len(weights)), np.float32)
    round_value = np.inf
    for iteration in range(MAX_ITERATIONS):
        if iteration % ROUND == 0 or iteration in (1, 3, 6, 12):
            progress(iteration / MAX_ITERATIONS, "optimising beamlets")
            cost = _Cost(influence, objectives, weights)
            value, slope = cost.value(weights)
            gradient = cost.influence.transpose(slope)
            if iteration % ROUND == 0:
                if abs(round_value - value) <= CONVERGENCE * ROUND * value:
                    break
                round_value = value
        free = ((weights > 0) | (gradient < 0)).astype(np.float32)
        direction = _direction(gradient, free, steps, changes, iteration)
        if iteration == 0:  # no curvature is known yet, so scale the step to give doses of the right size
            dose_gy = cost.influence.beam_doses(direction).sum(axis=0) * cost.objectives.weight
            if not dose_gy.any():
                break
            direction *= np.sum(cost.objectives.dose_gy * cost.objectives.weight) / dose_gy.sum()
        for length in STEP_LENGTHS:
            trial = np.maximum(weights + length * direction, 0)
            trial_value, slope = cost.value(trial)
            if trial_value < value:
                break
        else:
            continue  # nothing helps among the watched points; the next evaluation of all of them decides
        trial_gradient = cost.influence.transpose(slope)
        steps[iteration % MEMORY], changes[iteration % MEMORY] = trial - weights, trial_gradient - gradient
        weights, value, gradient = trial, trial_value, trial_gradient
    return weights
