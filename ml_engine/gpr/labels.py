"""The scale that a network learns passing rates on. Most rates crowd under 100%, so it spreads them out."""

from dataclasses import dataclass

import numpy as np

_KNOTS = 201


@dataclass(frozen=True, eq=False)
class LabelScale:
    """A rising curve for each output, from percent passing to the network's value."""

    rates: np.ndarray  # (outputs, knots)
    values: np.ndarray

    @classmethod
    def root(cls, outputs: int) -> "LabelScale":
        """The square root of the failing share: fixed, so a fine-tuned network keeps what it has learned."""
        values = np.tile(np.linspace(-10, 0, _KNOTS), (outputs, 1))
        return cls(100 - values**2, values)

    @classmethod
    def equalised(cls, rates: np.ndarray) -> "LabelScale":
        """A scale by rank among these rates, which must be training labels only. NaN means not measured."""
        steps = np.linspace(0, 1, _KNOTS)
        knots = np.nanquantile(rates, steps, axis=0).T
        # Equal rates share their middle rank.
        ranks = [(np.searchsorted(row, row) + np.searchsorted(row, row, "right") - 1) / 2 for row in knots]
        # The published range, −50 to 50, in units of 25: a new network starts near 0 and in small steps.
        return cls(knots, np.array(ranks) / (_KNOTS - 1) * 4 - 2)

    def encode(self, rates: np.ndarray) -> np.ndarray:
        return _through(rates, self.rates, self.values)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return _through(values, self.values, self.rates)


def _through(table: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(*curve) for curve in zip(table.T, sources, targets, strict=True)])
