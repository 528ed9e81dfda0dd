"""The beam's opening as strips along x, with every leaf layer taken together."""

from dataclasses import dataclass

import numpy as np

from ml_engine.delivery.model import Delivery, LeafLayer

_WIDE_MM = 1000.0


@dataclass(frozen=True, eq=False)
class Strips:
    """A delivery's leaves as the arrays that compiled loops take. With one layer, ``b`` repeats ``a``."""

    edges_mm: np.ndarray  # (strips + 1,): every layer's boundaries, where all layers have leaves
    a: tuple[np.ndarray, np.ndarray, np.ndarray]  # x1, x2, and the pair that covers each strip
    b: tuple[np.ndarray, np.ndarray, np.ndarray]
    two_layers: bool


def strips(delivery: Delivery) -> Strips:
    """Cut the field along every layer's leaf boundaries. A beam without an MLC is one wide strip."""
    layers = delivery.layers
    if not layers:
        wide = np.full((len(delivery.mu), 1), _WIDE_MM)
        layers = (LeafLayer(np.array([-_WIDE_MM, _WIDE_MM]), -wide, wide),)
    if len(layers) > 2:
        raise ValueError("at most two leaf layers are supported")
    first, second = layers[0].boundaries_mm, layers[-1].boundaries_mm
    edges_mm = np.union1d(first, second).astype(float)
    edges_mm = edges_mm[(edges_mm >= max(first[0], second[0])) & (edges_mm <= min(first[-1], second[-1]))]
    centres_mm = (edges_mm[:-1] + edges_mm[1:]) / 2
    packed = [
        (
            np.require(layer.x1_mm, np.float32, ["C", "W"]),
            np.require(layer.x2_mm, np.float32, ["C", "W"]),
            np.searchsorted(layer.boundaries_mm, centres_mm) - 1,
        )
        for layer in layers
    ]
    return Strips(edges_mm, packed[0], packed[-1], len(layers) == 2)


def openings(delivery: Delivery) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Left edge, right edge and height of each strip's opening, each (samples, strips), in mm.

    A strip that leaves or jaws shut has no height and no width.
    """
    s = strips(delivery)
    x1, x2, y1, y2 = delivery.jaws_mm.T[:, :, None]
    left, right = x1, x2
    for x1_mm, x2_mm, pair in (s.a, s.b)[: 1 + s.two_layers]:
        left, right = np.maximum(left, x1_mm[:, pair]), np.minimum(right, x2_mm[:, pair])
    height = np.minimum(y2, s.edges_mm[1:]) - np.maximum(y1, s.edges_mm[:-1])
    is_open = (right > left) & (height > 0)
    return left, left + (right - left) * is_open, height * is_open
