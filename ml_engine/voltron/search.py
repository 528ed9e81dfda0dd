"""The best few gantry angles or arc spans for a case, found with rough plans on a coarse sample of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ml_engine.errors import InputError
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.fields import Field, Geometry, geometry_from
from ml_engine.progress import Progress, silent, within
from ml_engine.voltron.directions import directions_of
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.limits import check_case
from ml_engine.voltron.physics import Problem

MOST_BEAMS, MOST_ARCS = 18, 3
STEP_DEG = 10  # between candidates
CANDIDATES = 360 // STEP_DEG
POINTS = 12_000
STEPS = 20  # of the optimiser in a rough plan, after its first short rounds
# The search stops after so much work, counted in lit beamlets and points for each beam tried. A limit in
# seconds would give another answer on a busy computer.
WORK = 16_000_000
BEAMLET_WORK = 9  # points that cost as much as one beamlet
LEAST_GAIN = 0.003  # of the cost: a smaller gain is the rough plans' noise
SHORTER_ARC_LOSS = 0.05  # of the cost, which a shorter arc may add


class _Trials:
    """Rough plans of one case, each from some of the candidate directions."""

    def __init__(
        self, case: PlanningCase, fields: Sequence[Field], equipment: Equipment, progress: Progress
    ) -> None:
        directions = directions_of(tuple(fields), case.isocentre_mm, equipment)
        self.problem = Problem.of(case, directions, equipment, POINTS)
        self.progress, self.work = progress, 0.0
        self.costs: dict[frozenset[int], float] = {}

    def cost(self, chosen: frozenset[int]) -> float:
        if chosen not in self.costs:
            self.progress(min(self.work / WORK, 1), f"trying geometry {len(self.costs) + 1}")
            optimiser = self.problem.optimiser(sorted(chosen))
            optimiser.run(STEPS, steer=False)
            self.costs[chosen] = optimiser.value
            self.work += optimiser.influence.cells.size + BEAMLET_WORK * len(optimiser.weights)
        return self.costs[chosen]


def suggest_geometry(
    case: PlanningCase,
    count: int,
    arcs: bool = False,
    equipment: Equipment = GENERIC,
    progress: Progress = silent,
) -> Geometry:
    """So many coplanar beams or arcs about the case's isocentre. The search is local, so a better set may exist."""
    kind, most = ("arcs", MOST_ARCS) if arcs else ("beams", MOST_BEAMS)
    if not 1 <= count <= most:
        raise InputError(f"the search covers 1 to {most} {kind}, not {count}")
    check_case(case)
    # Arcs count from 180°, which a gantry cannot pass.
    first_deg, arc_deg = (180, STEP_DEG) if arcs else (0, 0)
    candidates = [Field((first_deg + STEP_DEG * n) % 360, arc_deg) for n in range(CANDIDATES)]
    trials = _Trials(case, candidates, equipment, within(progress, 0.05, 1))
    if arcs:
        return geometry_from(_arc(candidates[first], length) for first, length in _best_spans(trials, count))
    return geometry_from(candidates[n] for n in _best_beams(trials, count))


def _best_beams(trials: _Trials, count: int) -> frozenset[int]:
    """Start from the best even spread, over the circle or a half of it. Then move one beam at a time."""
    starts = [
        frozenset(round(first + span * n / count) % CANDIDATES for n in range(count))
        for span, firsts in (
            (CANDIDATES, range(0, math.ceil(CANDIDATES / count), 2)),
            (20, range(0, CANDIDATES, 6)),
        )
        for first in firsts
    ]
    best = min(starts, key=trials.cost)
    for moves in ((2, -2, CANDIDATES // 2 + 1), (1, -1), (4, -4), (2, -2), (1, -1)):
        for beam in sorted(best):
            if trials.work > WORK:
                return best
            moved = [best - {beam} | {to} for move in moves if (to := (beam + move) % CANDIDATES) not in best]
            rival = min(moved, key=trials.cost, default=best)
            if trials.cost(rival) < (1 - LEAST_GAIN) * trials.cost(best):
                best = rival
    return best


def _best_spans(trials: _Trials, count: int) -> list[tuple[int, int]]:
    """Each arc's first candidate and length. A full arc is never worse, so find what can be left out cheaply."""
    kept = frozenset(range(CANDIDATES))
    allowed = (1 + SHORTER_ARC_LOSS) * trials.cost(kept)
    blocks = [frozenset(range(first, first + 3)) for first in range(0, CANDIDATES, 3)]
    for block in sorted(blocks, key=lambda block: trials.cost(kept - block)) * 2:
        rest = kept - block
        if 1 <= len(_runs(rest)) <= count and trials.work < WORK and trials.cost(rest) <= allowed:
            kept = rest
    spans = _runs(kept)
    while len(spans) < count and max(length for _, length in spans) > 1:  # split the longest
        first, length = spans.pop(int(np.argmax([length for _, length in spans])))
        spans += [(first, length // 2), (first + length // 2, length - length // 2)]
    return spans


def _runs(chosen: frozenset[int]) -> list[tuple[int, int]]:
    firsts, lasts = ([n for n in sorted(chosen) if n + step not in chosen] for step in (-1, 1))
    return [(first, last - first + 1) for first, last in zip(firsts, lasts, strict=True)]


def _arc(start: Field, length: int) -> Field:
    """Clinics stop a degree short of 180°, where the gantry's direction would be ambiguous."""
    late = int(start.gantry_deg == 180)
    early = int((start.gantry_deg + length * STEP_DEG) % 360 == 180)
    return replace(start, gantry_deg=start.gantry_deg + late, arc_deg=length * STEP_DEG - late - early)
