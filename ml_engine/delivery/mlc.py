"""The leaf widths of standard MLCs, at isocentre."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from ml_engine.delivery.model import LeafLayer
from ml_engine.errors import InputError


@dataclass(frozen=True, eq=False)
class Mlc:
    label: str
    boundaries_mm: tuple[np.ndarray, ...]  # one array per layer


def _centred(*runs: tuple[int, float]) -> np.ndarray:
    edges_mm = np.cumsum([0.0] + [width_mm for pairs, width_mm in runs for _ in range(pairs)])
    return edges_mm - edges_mm[-1] / 2


MLCS = {
    "millennium120": Mlc("Millennium 120", (_centred((10, 10), (40, 5), (10, 10)),)),
    "hd120": Mlc("HD120", (_centred((14, 5), (32, 2.5), (14, 5)),)),
    "millennium80": Mlc("Millennium 80", (_centred((40, 10)),)),
    # The distal layer, then the proximal one, as a trajectory log lists them.
    "halcyon": Mlc("Halcyon or Ethos", (_centred((28, 10)), _centred((29, 10)))),
    "agility": Mlc("Agility", (_centred((80, 5)),)),
    "mridian": Mlc("MRIdian", (_centred((34, 8.3)), _centred((35, 8.3)))),
}
_ALIASES = {"m120": "millennium120", "m80": "millennium80", "hd": "hd120", "ethos": "halcyon"}


def mlc_key(name: str) -> str:
    """The key in ``MLCS`` of a model as people write it, such as "Millennium 120" or "HD-120"."""
    key = "".join(filter(str.isalnum, name.lower()))
    key = _ALIASES.get(key, key)
    if key not in MLCS:
        raise InputError(f"unknown MLC model; choose from {', '.join(MLCS)}")
    return key


def identify_mlc(boundaries_mm: list[np.ndarray]) -> str:
    """The key of the standard MLC with these layers, or "" for any other."""
    layers = sorted(boundaries_mm, key=len)
    for key, mlc in MLCS.items():
        if list(map(len, layers)) == list(map(len, mlc.boundaries_mm)) and all(
            np.abs(ours - theirs).max() < 0.2 for ours, theirs in zip(layers, mlc.boundaries_mm, strict=True)
        ):
            return key
    return ""


def split_layers(
    x1_mm: np.ndarray, x2_mm: np.ndarray, boundaries_mm: Sequence[np.ndarray]
) -> tuple[LeafLayer, ...]:
    """Share out banks that list one layer's leaves after another's."""
    ends = list(accumulate((len(edges) - 1 for edges in boundaries_mm), initial=0))
    return tuple(
        LeafLayer(edges, x1_mm[:, start:end], x2_mm[:, start:end])
        for edges, (start, end) in zip(boundaries_mm, pairwise(ends), strict=True)
    )
