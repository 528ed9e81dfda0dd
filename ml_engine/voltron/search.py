"""The best few gantry angles or arc spans for a case.

Rough plans propose them, but misjudge a cost by several per cent. So full plans decide, and the obvious geometry
is always among those: equispaced beams, or a whole turn.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count as counting

import numpy as np

from ml_engine.errors import InputError
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.fields import Field, Geometry, geometry_from
from ml_engine.planning.ranking import rank
from ml_engine.progress import Progress, silent, within
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.geometry import equispaced
from ml_engine.voltron.limits import check_case
from ml_engine.voltron.physics import Plans
from ml_engine.voltron.trials import FullPlan, RoughPlans

MOST_BEAMS, MOST_ARCS = 18, 3
BEAMS = [Field(angle) for angle in range(0, 360, 10)]
PIECES = [Field(angle % 360, 15) for angle in range(180, 540, 15)]  # from 180°, which a gantry cannot pass
WHOLE_TURN = frozenset(range(len(PIECES)))
BLOCKS = [frozenset((first, first + 1)) for first in range(0, len(PIECES), 2)]  # what an arc is shortened by
MOVES = ((2, -2, len(BEAMS) // 2 + 1), (1, -1), (4, -4), (2, -2), (1, -1))  # of one beam, in candidates
DESCENTS = 3
LEAST_GAIN = 0.003  # of the cost: a smaller gain is the rough plans' noise
SHORTER_ARC_LOSS = 0.05  # of the cost, which a shorter arc may add
ROUGH_ARC_LOSS = 0.15  # rough plans put that loss at two or three times what it is

Chosen = frozenset[int]  # numbers of candidates


def suggest_geometry(
    case: PlanningCase,
    count: int,
    arcs: bool = False,
    equipment: Equipment = GENERIC,
    progress: Progress = silent,
    made: Plans | None = None,
) -> Geometry:
    """So many coplanar beams or arcs about the case's isocentre. The search is local, so a better set may exist."""
    kind, most = ("arcs", MOST_ARCS) if arcs else ("beams", MOST_BEAMS)
    if not 1 <= count <= most:
        raise InputError(f"the search covers 1 to {most} {kind}, not {count}")
    check_case(case)
    obvious = _arcs(WHOLE_TURN, count) if arcs else geometry_from(equispaced(count))
    rough = RoughPlans(case, PIECES if arcs else BEAMS, obvious, equipment, within(progress, 0.05, 0.4))
    proposed = (_ever_shorter if arcs else _good_beams)(rough, count)
    plans, done = rough.full_plans_left, counting()

    def planned(fields: Geometry) -> FullPlan:
        start = 0.4 + 0.6 * next(done) / plans
        return FullPlan.of(case, fields, equipment, within(progress, start, start + 0.6 / plans), made)

    if arcs:
        costs = [rough.cost(each) for each in proposed]
        return _shortest([_arcs(each, count) for each in proposed], costs, planned, plans)
    rivals = [geometry_from(BEAMS[n] for n in chosen) for chosen in proposed]
    usual, others = planned(obvious), [each for each in rivals if each != obvious][: plans - 1]
    finalists = [usual, *(each for each in map(planned, others) if each.beats(usual))]
    return finalists[rank([each.summary for each in finalists])[0].index].fields


def _good_beams(rough: RoughPlans, count: int) -> list[Chosen]:
    """Sets of beams, the likeliest first: the best even spreads, and where descents from them end."""
    size = len(BEAMS)
    spreads = {
        frozenset(round(first + span * n / count) % size for n in range(count)): None
        for span, firsts in ((size, range(0, math.ceil(size / count), 2)), (20, range(0, size, 6)))
        for first in firsts
    }
    starts = sorted(spreads, key=rough.cost)[:DESCENTS]
    ends = sorted((_descend(rough, start) for start in starts), key=rough.cost)
    # Near neighbours share the rough plans' error, so unlike sets come before them.
    unlike = [each for pair in zip(ends, starts, strict=True) for each in pair]
    return list(dict.fromkeys([*unlike, *sorted(rough.costs, key=rough.cost)]))


def _descend(rough: RoughPlans, best: Chosen) -> Chosen:
    """Move one beam at a time, wherever that lowers the cost."""
    for moves in MOVES:
        for beam in sorted(best):
            if not rough.has_time:
                return best
            moved = [best - {beam} | {to} for move in moves if (to := (beam + move) % len(BEAMS)) not in best]
            rival = min(moved, key=rough.cost, default=best)
            if rough.cost(rival) < (1 - LEAST_GAIN) * rough.cost(best):
                best = rival
    return best


def _shortest(
    shorter: list[Geometry], rough_costs: list[float], planned: Callable[[Geometry], FullPlan], plans: int
) -> Geometry:
    """The last of ever shorter arcs that ranks with the first, by bisection."""
    good, bad = 0, len(shorter)
    if bad > 1:
        whole = planned(shorter[0])
        safe = (1 + SHORTER_ARC_LOSS) * rough_costs[0]  # there may be time for one try alone
        tried = max([1, *(n for n, cost in enumerate(rough_costs) if cost <= safe)])
        for _ in range(plans - 1):
            is_good = planned(shorter[tried]).beats(whole, SHORTER_ARC_LOSS)
            good, bad = (tried, bad) if is_good else (good, tried)
            if (tried := (good + bad) // 2) == good:
                break
    return shorter[good]


def _ever_shorter(rough: RoughPlans, count: int) -> list[Chosen]:
    """A whole turn, and what is left of it as one block after another goes, the least useful first."""
    shorter = [WHOLE_TURN]
    allowed = (1 + ROUGH_ARC_LOSS) * rough.cost(shorter[0])
    # A block seldom gets cheaper to lose as others go, so only the one that was cheapest is tried again.
    losses = dict.fromkeys(BLOCKS, -math.inf)
    while True:
        kept = shorter[-1]
        spare = [
            each for each in BLOCKS if each < kept and len(_runs(kept - each)) <= count <= len(kept - each)
        ]
        if not spare:
            return shorter
        block = min(spare, key=losses.__getitem__)
        is_settled = kept - block in rough.costs or (losses[block] > -math.inf and not rough.has_time)
        losses[block] = rough.cost(kept - block) - rough.cost(kept)
        if is_settled:
            if rough.cost(kept - block) > allowed:
                return shorter
            shorter.append(kept - block)


def _runs(chosen: Chosen) -> list[tuple[int, int]]:
    """The first number and the length of each unbroken run."""
    firsts, lasts = ([n for n in sorted(chosen) if n + step not in chosen] for step in (-1, 1))
    return [(first, last - first + 1) for first, last in zip(firsts, lasts, strict=True)]


def _arcs(chosen: Chosen, count: int) -> Geometry:
    runs = _runs(chosen)
    while len(runs) < count:  # split the longest
        first, length = runs.pop(int(np.argmax([length for _, length in runs])))
        runs += [(first, length // 2), (first + length // 2, length - length // 2)]
    return geometry_from(_arc(*run) for run in runs)


def _arc(first: int, length: int) -> Field:
    """Clinics stop a degree short of 180°, where the gantry's direction would be ambiguous."""
    start, late, early = PIECES[first], first == 0, first + length == len(PIECES)
    return replace(start, gantry_deg=start.gantry_deg + late, arc_deg=length * start.arc_deg - late - early)
