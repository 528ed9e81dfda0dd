"""Traces a field's findings to the parts of the linac that caused them, and names those as their vendor does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Literal, get_args

import numpy as np

from ml_engine.delivery.limits import Limits
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.results import FieldFigures

Kind = Literal["leaf", "bank", "jaw", "gantry", "collimator", "couch", "output", "other"]
Level = Literal["tolerance", "action"]

JAWS = ("X1", "X2", "Y1", "Y2")  # as DICOM names them
LEAF_CODES = ("bank_offset", "leaf_offset", "leaf_rms", "leaf_p95")
GAMMA_CODES = ("log_gamma", "plan_gamma")  # any fault can lower these, so they are no cause of their own
MOST_SINGLE_LEAVES = 3  # more than this in one bank point to the bank, and not to each leaf's drive
_STEADY = 0.8  # a leaf whose mean error is this share of its RMS error stood to one side throughout
_AGILITY_PAIRS = len(MLCS["agility"].boundaries_mm[0]) - 1
_HALCYON_LAYERS = [len(edges) - 1 for edges in MLCS["halcyon"].boundaries_mm]
_AGILITY_JAWS = {"Y1": "Diaphragm X2", "Y2": "Diaphragm X1"}


@dataclass(frozen=True)
class Part:
    """A part of a linac that can be at fault."""

    kind: Kind
    side: int | None = None  # of a leaf or bank, 0 for DICOM's X1 and 1 for X2; of a jaw, its place in JAWS
    pair: int | None = None  # of a leaf, from 0 in DICOM's order, layer after layer

    @classmethod
    def of_mlc(cls, bank: int, pair: int | None) -> "Part":
        """One leaf, or without a ``pair`` its whole bank."""
        return cls("bank" if pair is None else "leaf", bank, pair)

    @property
    def key(self) -> str:
        """Such as "leaf:1:30". It is stored, so its spelling never changes."""
        return ":".join(str(one) for one in (self.kind, self.side, self.pair) if one is not None)

    def name(self, pairs: int) -> str:
        """On a linac with this many leaf pairs, which tells the vendor."""
        if self.side is None:
            return "Another part" if self.kind == "other" else self.kind.capitalize()
        if self.kind != "jaw":
            return leaf_name(self.side, self.pair, pairs)
        jaw = JAWS[self.side]
        return (pairs == _AGILITY_PAIRS and _AGILITY_JAWS.get(jaw)) or f"Jaw {jaw}"


def parts_of(pairs: int) -> list[Part]:
    """Every part of a linac with this many leaf pairs."""
    jaws = [side for side, jaw in enumerate(JAWS) if pairs != _AGILITY_PAIRS or jaw in _AGILITY_JAWS]
    return [
        *(Part(kind) for kind in get_args(Kind) if kind not in ("leaf", "bank", "jaw")),
        *(Part("jaw", side) for side in jaws),
        *(Part.of_mlc(bank, pair) for bank in (0, 1) for pair in (None, *range(pairs))),
    ]


def bank_names(pairs: int) -> tuple[str, str]:
    """What the vendor calls DICOM's banks X1 and X2."""
    return ("Y2", "Y1") if pairs == _AGILITY_PAIRS else ("B", "A")


def layer_slices(pairs: int) -> list[slice]:
    counts = _HALCYON_LAYERS if pairs == sum(_HALCYON_LAYERS) else [pairs]
    return [slice(start, end) for start, end in pairwise(accumulate(counts, initial=0))]


def leaf_numbers(pairs: int) -> list[int]:
    """The vendor's number of each pair, within its layer. Elekta counts from the other end than DICOM does."""
    if pairs == _AGILITY_PAIRS:
        return list(range(pairs, 0, -1))
    return [number for layer in layer_slices(pairs) for number in range(1, layer.stop - layer.start + 1)]


def leaf_name(bank: int, pair: int | None, pairs: int) -> str:
    """Such as "Leaf A31" or "Leaf Y1-50". ``pair`` counts from 0 through all layers; None is the whole bank."""
    letter, layers = bank_names(pairs)[bank], layer_slices(pairs)
    if pair is None:
        return f"Leaf bank {letter}"
    name = f"Leaf {letter}{'-' if letter[-1].isdigit() else ''}{leaf_numbers(pairs)[pair]}"
    if len(layers) == 1:
        return name
    return f"{name} ({'distal' if pair < layers[0].stop else 'proximal'})"


@dataclass(frozen=True)
class Fault:
    """What one part did wrong in one field."""

    part: Part
    name: str
    error: str  # "2 mm too open"
    size: float  # in the unit of ``error``, without its sign
    level: Level
    codes: tuple[str, ...]  # of the findings that it explains

    @property
    def words(self) -> str:
        return f"{self.name}, {self.error}"


def faults(figures: FieldFigures, leaves_mm: np.ndarray, limits: Limits) -> list[Fault]:
    """The causes of a field's findings, worst first. ``leaves_mm`` is (RMS, 95th percentile or mean; bank; pair).

    A finding that the linac's parts do not explain, such as an interruption or a changed plan, gives none.
    """
    levels = {one.code: one.level for one in reversed(figures.findings)}
    found = list(_axes(figures, limits, leaves_mm.shape[-1]))
    if levels.keys() & LEAF_CODES:
        found += _mlc(leaves_mm, limits)
    worst: dict[Part, Fault] = {}
    answered: set[str] = set()
    for fault in sorted(found, key=lambda one: (one.level != "action", -one.size)):
        codes = tuple(code for code in (*fault.codes, *GAMMA_CODES) if code in levels)
        # The worst fault that explains a finding at action level answers for that level.
        is_action = fault.level == "action" or any(levels[code] == "action" for code in set(codes) - answered)
        worst.setdefault(
            fault.part, replace(fault, codes=codes, level="action" if is_action else "tolerance")
        )
        answered.update(codes)
    return list(worst.values())


def _amount(value: float) -> str:
    return f"{float(f'{abs(value):.2g}'):g}"


def _offset(error_mm: float) -> str:
    return f"{_amount(error_mm)} mm too {'open' if error_mm > 0 else 'closed'}"


def _axes(figures: FieldFigures, limits: Limits, pairs: int) -> Iterator[Fault]:
    def fault(part: Part, error: str, size: float, level: Level, code: str) -> Fault:
        return Fault(part, part.name(pairs), error, abs(size), level, (code,))

    for finding in figures.findings:
        code, value = finding.code, finding.value or 0
        if code == "mu":
            error = f"{_amount(value)}% too {'many' if value > 0 else 'few'} MU"
            yield fault(Part("output"), error, value, finding.level, code)
        for axis in ("gantry", "collimator", "couch"):
            if code == axis:
                yield fault(Part(axis), f"{_amount(value)}° off", value, finding.level, code)
    for jaw, error_mm in figures.jaw_errors_mm.items():
        if error_mm > limits.jaw_tolerance_mm:
            level: Level = "action" if error_mm > limits.jaw_action_mm else "tolerance"
            yield fault(Part("jaw", JAWS.index(jaw)), f"{_amount(error_mm)} mm off", error_mm, level, "jaw")


def _mlc(leaves_mm: np.ndarray, limits: Limits) -> Iterator[Fault]:
    pairs = leaves_mm.shape[-1]
    for bank in (0, 1):
        for layer in layer_slices(pairs):
            exposed = layer.start + np.flatnonzero(np.isfinite(leaves_mm[0, bank, layer]))
            if exposed.size:
                for pair, error, size_mm, is_action in _bank(leaves_mm[:, bank, exposed], limits):
                    part = Part.of_mlc(bank, None if pair is None else int(exposed[pair]))
                    level: Level = "action" if is_action else "tolerance"
                    yield Fault(part, part.name(pairs), error, float(size_mm), level, LEAF_CODES)


def _past(values_mm: np.ndarray, limit_mm: float) -> np.ndarray:
    """Leaf errors are stored to three digits, which must not bring one that raised a finding back within limits."""
    return np.abs(values_mm) > 0.999 * limit_mm


def _bank(errors_mm: np.ndarray, limits: Limits) -> Iterator[tuple[int | None, str, float, bool]]:
    """Each fault among one bank's exposed leaves: the leaf or None, its error, its size, and if it needs action."""
    rms_mm, p95_mm, mean_mm = errors_mm
    is_over = _past(rms_mm, limits.leaf_rms_tolerance_mm) | _past(p95_mm, limits.leaf_p95_tolerance_mm)
    is_over |= _past(mean_mm, limits.leaf_offset_mm)
    needs_action = (rms_mm > limits.leaf_rms_action_mm) | (p95_mm > limits.leaf_p95_action_mm)
    # One stuck leaf can move its bank's mean past the limit, but not the median of three or more.
    shift_mm, tolerance_mm = np.median(mean_mm), limits.bank_offset_tolerance_mm
    moved_together = len(mean_mm) > 2 and abs(shift_mm) > tolerance_mm / 2
    is_shifted = _past(mean_mm.mean(), tolerance_mm) and (moved_together or not is_over.any())
    if is_shifted:
        yield None, _offset(shift_mm), abs(shift_mm), abs(mean_mm.mean()) > limits.bank_offset_action_mm
        is_over &= np.abs(rms_mm - np.median(rms_mm)) > limits.leaf_rms_tolerance_mm  # apart from the others
    if (count := int(is_over.sum())) > MOST_SINGLE_LEAVES:
        worst_mm = rms_mm.max()
        error = f"{count} leaves up to {_amount(worst_mm)} mm off (RMS)"
        yield None, error, worst_mm, needs_action.any()
        return
    for leaf in map(int, np.flatnonzero(is_over)):
        if abs(mean_mm[leaf]) >= _STEADY * rms_mm[leaf]:
            yield leaf, _offset(mean_mm[leaf]), abs(mean_mm[leaf]), needs_action[leaf]
        else:
            yield leaf, f"{_amount(rms_mm[leaf])} mm off (RMS)", rms_mm[leaf], needs_action[leaf]
