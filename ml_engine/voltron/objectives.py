"""A case's goals as a cost of the dose at its points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from ml_engine.patient.dvh import Dvh
from ml_engine.planning.case import GoalKind, PlanningCase
from ml_engine.planning.coverage import MAX_FACTOR, coverage_goal
from ml_engine.planning.dvh_goals import DoseGoal
from ml_engine.voltron.volume import Points

WATCH_SHARE = 0.1  # a point within this share of the prescription of its ceiling is watched
DVH_PENALTY = 300.0
# A missed dose-volume goal is pressed harder in each round, up to a point: one that cannot be met must not
# ruin the rest. The last two are shares of the prescription.
PRESSING, HARDEST, FURTHEST_AIM, MARGIN = 1.5, 12.0, 0.08, 0.005
# A ceiling on so little of an organ is a maximum, as the cord's is. Only such a goal may take dose from a target.
MAXIMUM_SHARE, MAXIMUM_CC = 0.02, 1.0
f32 = np.float32


@dataclass(frozen=True)
class Bands:
    """One row for each goal and point. A dose outside its band costs ``weight × miss²``."""

    point: np.ndarray
    low_gy: np.ndarray
    high_gy: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, low_gy: float, high_gy: float, weights: np.ndarray) -> "Bands":
        lows_gy, highs_gy = (np.full(len(points), gy, f32) for gy in (low_gy, high_gy))
        return cls(points, lows_gy, highs_gy, weights.astype(f32))

    @classmethod
    def joined(cls, parts: list["Bands"]) -> "Bands":
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def at(self, rows: np.ndarray) -> "Bands":
        return Bands(self.point[rows], self.low_gy[rows], self.high_gy[rows], self.weight[rows])


@dataclass(frozen=True)
class Mean:
    """A band for the mean dose of some points."""

    point: np.ndarray
    shares: np.ndarray
    low_gy: float
    high_gy: float
    weight: float


@dataclass(frozen=True)
class Cost:
    """The terms that matter near one dose. They count in ``points``, and so does the dose that they take."""

    points: np.ndarray
    bands: Bands
    means: list[Mean]

    def __call__(self, dose_gy: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost, and its derivative by each point's dose."""
        rows_gy = dose_gy[self.bands.point]
        miss_gy = rows_gy - np.minimum(np.maximum(rows_gy, self.bands.low_gy), self.bands.high_gy)
        pull = self.bands.weight * miss_gy
        value = float(np.sum(pull * miss_gy, dtype=float))
        slope = np.bincount(self.bands.point, 2 * pull, len(dose_gy))
        for each in self.means:
            mean_gy = float(dose_gy[each.point] @ each.shares)
            off_gy = mean_gy - min(max(mean_gy, each.low_gy), each.high_gy)
            value += each.weight * off_gy**2
            slope[each.point] += 2 * each.weight * off_gy * each.shares
        return value, slope


@dataclass
class _Steered:
    """A dose-volume goal, as a limit on the mean or on the dose to a hottest share of its structure."""

    name: str
    points: np.ndarray
    shares: np.ndarray  # of the whole structure
    hottest: float | None  # none: the mean
    limit_gy: float
    sign: int  # +1 for a ceiling, −1 for a floor
    yields: (
        np.ndarray
    )  # for each point, whether it is left to a target that is prescribed more than the limit
    bias_gy: float = 0.0  # the whole structure's value, less that of its points
    aim_gy: float = 0.0  # how far inside the limit the optimiser aims
    pressure: float = 1.0

    def level_gy(self, dose_gy: np.ndarray) -> float:
        own_gy = dose_gy[self.points]
        if self.hottest is None:
            return float(own_gy @ self.shares)
        order = np.argsort(-own_gy)
        return float(np.interp(self.hottest, np.cumsum(self.shares[order]), own_gy[order]))

    def term(self, dose_gy: np.ndarray) -> Bands | Mean:
        bound_gy = self.limit_gy - self.bias_gy - self.sign * self.aim_gy
        band_gy = (-np.inf, bound_gy) if self.sign > 0 else (bound_gy, np.inf)
        penalty = DVH_PENALTY * self.pressure
        if self.hottest is None:
            points, shares = self.points[~self.yields], self.shares[~self.yields]
            # The rest of an organ cannot make up for much of it lying in a target, so it is never asked for nothing.
            left_gy = band_gy[1] - float(dose_gy[self.points] @ (self.shares * self.yields))
            return Mean(points, shares, band_gy[0], max(left_gy, band_gy[1] * shares.sum() / 2), penalty)
        # The share that may miss is left to the points that miss most already.
        spared = self.hottest if self.sign > 0 else self.shares.sum() - self.hottest
        order = np.argsort(-self.sign * dose_gy[self.points])
        held = order[np.cumsum(self.shares[order]) > spared]
        held = held[~self.yields[held]]
        return Bands.of(self.points[held], *band_gy, penalty * self.shares[held])


class Objectives:
    def __init__(
        self,
        case: PlanningCase,
        points: Points,
        voxels: Mapping[str, np.ndarray],
        counts: Mapping[str, float],
        voxel_cc: float,
    ) -> None:
        """``voxels`` are each structure's on the points' grid, and ``counts`` include those beyond it."""
        self.prescription_gy = case.prescription_gy
        members = {name: points.among(own) for name, own in voxels.items()}
        best_rank = np.full(len(points.voxels), np.inf)
        for each in case.structures:
            best_rank[members[each.name]] = np.minimum(best_rank[members[each.name]], each.rank)
        ranks = {each.name: each.rank for each in case.structures}

        def whole(name: str) -> float:
            """The volume of a structure's points, and of its part that no beam reaches."""
            return float(points.volumes[members[name]].sum() + max(counts[name] - len(voxels[name]), 0))

        parts = []
        for goal in case.goals:
            own = members[goal.structure]
            kept = best_rank[own] == ranks[goal.structure]
            volumes = points.volumes[own]
            weights = goal.penalty * volumes[kept] / max(whole(goal.structure) - volumes[~kept].sum(), 1)
            low_gy = -np.inf if goal.kind == GoalKind.OVERDOSE else goal.dose_gy
            parts.append(Bands.of(own[kept], low_gy, goal.dose_gy, weights))
        self.bands = Bands.joined(parts)
        prescribed_gy = np.zeros(len(points.voxels), f32)
        np.maximum.at(prescribed_gy, self.bands.point, self.bands.low_gy)

        def steered(goal: DoseGoal) -> _Steered:
            own, volume = members[goal.structure], whole(goal.structure)
            hottest, limit_gy = _as_dose_limit(goal, volume * voxel_cc)
            sign = 1 if goal.comparison.startswith("<") else -1
            is_maximum = hottest is not None and hottest <= max(
                MAXIMUM_SHARE, MAXIMUM_CC / (volume * voxel_cc)
            )
            yields = (prescribed_gy[own] > limit_gy) & (sign > 0 and not is_maximum)
            return _Steered(
                goal.structure, own, points.volumes[own] / volume, hottest, limit_gy, sign, yields
            )

        self.goals = [steered(goal) for goal in case.dvh_goals if len(members[goal.structure])]
        self.coverage = steered(coverage_goal(case))

    def covering(self, dose_gy: np.ndarray) -> float:
        """The factor by which the ranking will scale this dose: to its coverage, and its median at least."""
        floors = self.coverage, replace(self.coverage, hottest=0.5, limit_gy=self.prescription_gy)
        needed = max(each.limit_gy / max(each.level_gy(dose_gy), 1e-6) for each in floors)
        return min(needed, MAX_FACTOR)

    def cost_of(self, dose_gy: np.ndarray) -> float:
        cost = self.near(dose_gy)
        return cost(dose_gy[cost.points])[0]

    def _scale(self, dose_gy: np.ndarray) -> float:
        """The factor that will bring this dose to its coverage, and under which the goals are judged."""
        reached_gy = self.coverage.level_gy(dose_gy) + self.coverage.bias_gy
        return float(np.clip(self.coverage.limit_gy / max(reached_gy, 1e-6), 0.9, 1.1))

    def calibrate(self, dose_gy: np.ndarray, dvh_of: Callable[[str], Dvh]) -> None:
        """Learn how far each goal's points read from its structure's whole histogram of the same dose."""
        for each in (*self.goals, self.coverage) if self.goals else ():
            dvh = dvh_of(each.name)
            true_gy = dvh.mean_gy if each.hottest is None else dvh.dose_gy(100 * each.hottest)
            each.bias_gy = true_gy - each.level_gy(dose_gy)

    def steer(self, dose_gy: np.ndarray) -> None:
        """Press harder on the goals that this dose misses, and ease off where it does better than it must."""
        scale = self._scale(dose_gy) if self.goals else 1.0
        for each in self.goals:
            is_coverage = (each.name, each.sign) == (self.coverage.name, -1)
            level_gy = (each.level_gy(dose_gy) + each.bias_gy) * (1 if is_coverage else scale)
            miss_gy = each.sign * (level_gy - each.limit_gy) + MARGIN * self.prescription_gy
            # A low limit may be out of reach for scatter alone, and aiming far under it would turn whole beams down.
            furthest_gy = min(FURTHEST_AIM * self.prescription_gy, each.limit_gy / 4)
            each.aim_gy = float(np.clip(each.aim_gy + 0.7 * miss_gy, 0, furthest_gy))
            if miss_gy > MARGIN * self.prescription_gy:
                each.pressure = min(each.pressure * PRESSING, HARDEST)

    def near(self, dose_gy: np.ndarray) -> Cost:
        """The cost over the points that are, or may soon be, missing a goal. Most of a body is far from it."""
        terms = [each.term(dose_gy) for each in self.goals] if dose_gy.any() else []
        bands = Bands.joined([self.bands, *(each for each in terms if isinstance(each, Bands))])
        means = [each for each in terms if isinstance(each, Mean)]
        watched_gy = np.maximum(bands.high_gy - WATCH_SHARE * self.prescription_gy, bands.high_gy / 2)
        bands = bands.at(np.flatnonzero((dose_gy[bands.point] > watched_gy) | (bands.low_gy > -np.inf)))
        used = np.zeros(len(dose_gy), bool)
        for points in (bands.point, *(each.point for each in means)):
            used[points] = True
        number = np.cumsum(used) - 1
        renumbered = [replace(each, point=number[each.point]) for each in means]
        return Cost(np.flatnonzero(used), replace(bands, point=number[bands.point]), renumbered)


def _as_dose_limit(goal: DoseGoal, volume_cc: float) -> tuple[float | None, float]:
    """The hottest share of the structure whose dose a goal limits, and that limit. V20Gy < 30% is D30% < 20 Gy."""
    if goal.metric in ("mean", "max", "min"):
        return {"mean": None, "max": 0.0, "min": 1.0}[goal.metric], goal.limit
    volume, unit, limit_gy = (
        (goal.limit, goal.unit, goal.at) if goal.metric == "V" else (goal.at, goal.at_unit, goal.limit)
    )
    return min(volume / (100 if unit == "%" else volume_cc), 1.0), limit_gy
