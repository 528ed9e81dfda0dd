"""Measured machine tests, held against a linac's limits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ml_engine.delivery.faults import leaf_numbers
from ml_engine.machine_tests.results import LeafPair, Measured, PicketFence, VmatTest, WinstonLutz

LEAF_UNCERTAINTY_MM = 0.1  # a fence measures to about this
# The limit is on the true error, and blur makes one pair's 0.5 mm read as little as 0.3 mm. So a pair fails from
# these shares of the limit. The reading at a single picket is noisier than the mean, and needs more.
OFFSET_SHARE, PICKET_OFFSET_SHARE = 0.6, 0.8
GAP_SHARE, PICKET_GAP_SHARE = 0.8, 1.4
STEREOTACTIC_ISOCENTRE_MM = 1.0


@dataclass(frozen=True, kw_only=True)
class Limits:
    leaf_mm: float = 0.5  # for a pair's position, and for its gap
    picket_width_mm: float | None = None  # the same plan's at baseline, to show a whole bank's shift
    segment_mean_percent: float = 1.5
    segment_percent: float = 3.0
    isocentre_mm: float = 2.0


DEFAULT_LIMITS = Limits()


@dataclass(frozen=True, kw_only=True)
class Verdict:
    passed: bool | None  # None is no verdict
    reasons: tuple[str, ...]  # sentences: each failure, or else each doubt
    failed_pairs: tuple[int, ...] = ()  # as ``LeafPair.pair`` counts


def judge(measured: Measured, limits: Limits = DEFAULT_LIMITS) -> Verdict:
    """A failure stands whatever else is in doubt, but nothing in doubt passes."""
    pairs: dict[int, str] = {}
    if isinstance(measured, PicketFence):
        pairs = _failed_pairs(measured, limits)
        failures = [*pairs.values(), *_failed_pickets(measured, limits)]
    elif isinstance(measured, VmatTest):
        failures = list(_failed_segments(measured, limits))
    else:
        failures = list(_failed_isocentre(measured, limits))
    if failures:
        return Verdict(passed=False, reasons=tuple(failures), failed_pairs=tuple(pairs))
    return Verdict(passed=None if measured.doubts else True, reasons=measured.doubts)


def doubted(measured: Measured, *doubts: str) -> Measured:
    """With more reasons why it cannot pass. Empty ones are left out."""
    return replace(measured, doubts=(*measured.doubts, *filter(None, doubts)))


def width_change(fence: PicketFence, before_mm: float, limit_mm: float) -> str:
    """Words such as "0.50 mm wider", or none if the change is within the limit."""
    change_mm = fence.picket_width_mm - before_mm
    if abs(change_mm) < OFFSET_SHARE * limit_mm:
        return ""
    return f"{abs(change_mm):.2f} mm {'wider' if change_mm > 0 else 'narrower'}"


def _failed_pairs(fence: PicketFence, limits: Limits) -> dict[int, str]:
    faults = {one.pair: fault for one in fence.leaves if (fault := _fault(one, limits.leaf_mm))}
    faults |= dict.fromkeys(fence.lost_pairs, "has a picket missing or far out of place")
    numbers = leaf_numbers(fence.pairs)
    return {pair: f"Pair {numbers[pair]} {faults[pair]}." for pair in sorted(faults, key=numbers.__getitem__)}


def _fault(pair: LeafPair, limit_mm: float) -> str:
    faults = []
    if abs(pair.offset_mm) >= OFFSET_SHARE * limit_mm:
        faults.append(f"{abs(pair.offset_mm):.2f} mm out of place")
    elif abs(pair.worst_offset_mm) >= PICKET_OFFSET_SHARE * limit_mm:
        faults.append(f"{abs(pair.worst_offset_mm):.2f} mm out of place at one picket")
    if abs(pair.gap_mm) >= GAP_SHARE * limit_mm:
        faults.append(f"{abs(pair.gap_mm):.2f} mm too {'wide' if pair.gap_mm > 0 else 'narrow'}")
    elif abs(gap_mm := pair.worst_gap_mm) >= PICKET_GAP_SHARE * limit_mm:
        faults.append(f"{abs(gap_mm):.2f} mm too {'wide' if gap_mm > 0 else 'narrow'} at one picket")
    return f"reads {' and '.join(faults)}" if faults else ""


def _failed_pickets(fence: PicketFence, limits: Limits) -> Iterator[str]:
    for number, error_mm in enumerate(fence.picket_errors_mm, 1):
        if abs(error_mm) >= limits.leaf_mm:
            yield f"Picket {number} as a whole is {abs(error_mm):.2f} mm out of place."
    for number, gap_mm in enumerate(fence.picket_gaps_mm, 1):
        if abs(gap_mm) >= PICKET_GAP_SHARE * limits.leaf_mm:
            yield f"Picket {number} as a whole is {abs(gap_mm):.2f} mm too {'wide' if gap_mm > 0 else 'narrow'}."
    if limits.picket_width_mm and (change := width_change(fence, limits.picket_width_mm, limits.leaf_mm)):
        yield f"All pickets are {change} than the baseline, as when a whole bank has shifted."


def _failed_segments(test: VmatTest, limits: Limits) -> Iterator[str]:
    for number, segment in enumerate(test.segments, 1):
        if abs(segment.deviation_percent) > limits.segment_percent:
            yield (
                f"Segment {number} deviates by {segment.deviation_percent:+.2f}%, "
                f"and the limit is {limits.segment_percent:g}%."
            )
    if test.mean_deviation_percent > limits.segment_mean_percent:
        yield (
            f"The segments deviate by {test.mean_deviation_percent:.2f}% on average, "
            f"and the limit is {limits.segment_mean_percent:g}%."
        )


def _failed_isocentre(test: WinstonLutz, limits: Limits) -> Iterator[str]:
    limit = f"and the limit is {limits.isocentre_mm:g} mm"
    if test.ball_offset_mm is not None and test.ball_offset_mm > limits.isocentre_mm:
        yield f"The ball is {test.ball_offset_mm:.2f} mm from the radiation isocentre, {limit}."
    if test.max_distance_mm > limits.isocentre_mm:
        yield f"The ball is up to {test.max_distance_mm:.2f} mm from a field's centre, {limit}."
