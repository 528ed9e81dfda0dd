"""Beamlet weights that meet the goals: projected L-BFGS on squared misses."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from ml_engine.progress import Progress, silent
from ml_engine.voltron.objectives import Objectives
from ml_engine.voltron.pencil import Influence

MEMORY = 10
STEP_LENGTHS = [0.4**tries for tries in range(12)]
ROUND = 20  # steps between two evaluations of every point
FIRST_ROUNDS = (1, 2, 3, 6, 8)  # shorter, while the dose still changes fast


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


@njit(cache=True, fastmath=True)
def _roughness(weights: np.ndarray, pairs: np.ndarray, penalties: np.ndarray) -> tuple[float, np.ndarray]:
    """The cost of the steps between neighbouring beamlets, and its gradient."""
    value, gradient = 0.0, np.zeros_like(weights)
    for n in range(len(penalties)):
        a, b = np.uint64(pairs[0, n]), np.uint64(pairs[1, n])
        pull = penalties[n] * (weights[a] - weights[b])
        value += pull * (weights[a] - weights[b])
        gradient[a] += 2 * pull
        gradient[b] -= 2 * pull
    return value, gradient


@dataclass(eq=False)
class Optimiser:
    """Starting from no dose, without preconditioning, it finds the gentlest of the good plans."""

    influence: Influence
    objectives: Objectives
    smoothing: np.ndarray  # for each beam, the penalty on a squared step between two of its beamlets

    def __post_init__(self) -> None:
        count, (_, rows, columns) = len(self.influence.beamlets), self.influence.lattice
        self.weights = np.zeros(count, np.float32)
        self.value = np.inf
        self._offset_gy = np.zeros(self.influence.cells.shape[1], np.float32)
        self._pairs = self.influence.neighbours()
        beams = self.influence.beamlets[self._pairs[0]] // (rows * columns)
        self._penalties = self.smoothing[beams].astype(np.float32)
        self._steps, self._changes = np.zeros((2, MEMORY, count), np.float32)
        self._taken = 0

    def dose_gy(self) -> np.ndarray:
        return self.influence.beam_doses(self.weights).sum(axis=0) + self._offset_gy

    def correct(self, true_gy: np.ndarray) -> None:
        """From now on, add what the beamlets' doses miss of a better calculation of the present weights."""
        self._offset_gy += true_gy - self.dose_gy()

    def run(self, steps: int, progress: Progress = silent, *, steer: bool = True) -> None:
        rounds = [*(() if self.weights.any() else FIRST_ROUNDS), *[ROUND] * (steps // ROUND)]
        for number, length in enumerate(rounds):
            progress(number / len(rounds), "optimising beamlets")
            dose_gy = self.dose_gy()
            if steer and length == ROUND:
                self.objectives.steer(dose_gy)
            self._round(dose_gy, length)

    def _round(self, dose_gy: np.ndarray, length: int) -> None:
        cost = self.objectives.near(dose_gy)
        influence, offset_gy = self.influence.at(cost.points), self._offset_gy[cost.points]

        def judged(weights: np.ndarray, points_gy: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            (value, slope), (rough, pull) = cost(points_gy), _roughness(weights, self._pairs, self._penalties)
            return value + rough, slope, pull

        self.value, slope, pull = judged(self.weights, dose_gy[cost.points])
        gradient = influence.transpose(slope) + pull
        for _ in range(length):
            free = ((self.weights > 0) | (gradient < 0)).astype(np.float32)
            direction = _direction(gradient, free, self._steps, self._changes, self._taken)
            if not self._taken:  # no curvature is known yet, so take the best step of a parabola
                moved_gy = influence.beam_doses(direction).sum(axis=0)[cost.bands.point]
                if not (curvature := 2 * float(cost.bands.weight @ np.square(moved_gy, dtype=float))):
                    return
                direction *= -float(gradient @ direction) / curvature
            for share in STEP_LENGTHS:
                trial = np.maximum(self.weights + share * direction, 0)
                value, slope, pull = judged(trial, influence.beam_doses(trial).sum(axis=0) + offset_gy)
                if value < self.value:
                    break
            else:
                return  # nothing helps among the watched points; the next round looks at all of them
            next_gradient, slot = influence.transpose(slope) + pull, self._taken % MEMORY
            self._steps[slot], self._changes[slot] = trial - self.weights, next_gradient - gradient
            self.weights, self.value, gradient = trial, value, next_gradient
            self._taken += 1
