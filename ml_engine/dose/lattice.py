"""The 26 directions that join neighbouring voxels, and the electron kernel that suits them.

So few directions cannot follow a narrow cone: sent by their true angles, electrons would go either straight on or
off at 45°. The kernel is therefore chosen so that the right energy crosses planes at every distance and angle.
"""

import itertools

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander

RATES = np.array(
    [1.2, 0.35, 0.14]
)  # per mm of water; the same for every beam, so that all can be swept together
HALF = np.array([each for each in itertools.product((0, 1, -1), repeat=3) if each > (0, 0, 0)])
_STEPS = np.concatenate([HALF, -HALF])  # (z, y, x)
_KINDS = np.abs(_STEPS).sum(axis=1) - 1  # through a face, an edge or a corner
DIRECTIONS = _STEPS / np.sqrt(_KINDS + 1)[:, None]
WEIGHTS = np.array([1 / 21, 4 / 105, 9 / 280])[_KINDS]  # Lebedev's, which favour no direction

_ORDER, _TRUE_ORDER = 3, 40
_DISTANCES_MM = np.geomspace(1.2, 40, 24)
_PLANES_DEG = np.array([0, 45, 90, 90, 112, 112, 135, 180])  # between the beam and each plane's normal
# Sideways spread matters most, out to its faint tail: it sets a field's shoulders, and the dose in lung.
# The planes behind it keep the kernel from going negative beside a field.
_PLANE_WEIGHTS, _FAINT_SHARE = np.array([1, 0.3, 3, 3, 1.5, 1.5, 1.5, 0.3]), 0.05
_DAMPING = 0.001  # against large moments that cancel only on average
_GANTRY_DEG = (0, 15, 30, 45)
# In Mackie's kernels the share of the electrons' energy that passes a radius is (1 − radius / reach) ** 1.27 at
# every energy, and the Legendre moment of order n is the mean cosine to the power n ** 1.43.
_RANGE_POWER, _ORDER_POWER = 1.27, 1.43


def _crossing_on_lattice() -> np.ndarray:
    """(gantry × plane × distance, rate × order): the energy that each Legendre moment sends across each plane."""
    blocks = []
    for angle in np.radians(_GANTRY_DEG):
        along, aside = (
            np.array([0, np.cos(angle), np.sin(angle)]),
            np.array([0, -np.sin(angle), np.cos(angle)]),
        )
        series = WEIGHTS[:, None] * legvander(DIRECTIONS @ along, _ORDER) * (2 * np.arange(_ORDER + 1) + 1)
        for n, tilt in enumerate(np.radians(_PLANES_DEG)):
            normal = along * np.cos(tilt) + (np.array([1, 0, 0]) if n % 2 else aside) * np.sin(tilt)
            paths_mm = _DISTANCES_MM[:, None] / np.maximum(DIRECTIONS @ normal, 1e-9)
            blocks.append(np.concatenate([np.exp(-rate * paths_mm) @ series for rate in RATES], axis=1))
    return np.concatenate(blocks)


_CROSSING = _crossing_on_lattice()


def electron_moments(weights: np.ndarray, range_mm: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    """(rate, order): Legendre moments for electrons of these mean ranges and mean cosines, in these amounts."""
    orders = np.arange(_TRUE_ORDER + 1)
    nodes, node_weights = leggauss(32)
    toward = (nodes + 1) / 2  # the cosine between an electron's path and a plane's normal
    true = (weights / weights.sum())[:, None] * cosine[:, None] ** orders**_ORDER_POWER * (orders + 0.5)
    planes = legvander(np.cos(np.radians(_PLANES_DEG)), _TRUE_ORDER)
    density = (planes[:, None] * true) @ legvander(toward, _TRUE_ORDER).T * node_weights / 2
    reach_mm = range_mm * (1 + _RANGE_POWER)
    passing = (1 - _DISTANCES_MM[:, None, None] / toward / reach_mm[:, None]).clip(0) ** _RANGE_POWER
    wanted = np.einsum("peu,deu->pd", density, passing).clip(0)
    care = _PLANE_WEIGHTS[:, None] * np.where(
        _PLANES_DEG[:, None] < 90, 1, _FAINT_SHARE / (_FAINT_SHARE + wanted)
    )
    wanted, care = (np.tile(each.ravel(), len(_GANTRY_DEG)) for each in (wanted, care))
    care /= np.linalg.norm(care)
    # The first rate's share of the energy is what the others leave, so that none is gained or lost.
    is_share = np.arange(_CROSSING.shape[1]) % (_ORDER + 1) == 0
    others = (_CROSSING - _CROSSING[:, :1] * is_share)[:, 1:] * care[:, None]
    damped = others.T @ others + _DAMPING**2 * np.eye(others.shape[1])
    rest = np.linalg.solve(damped, others.T @ ((wanted - _CROSSING[:, 0]) * care))
    return np.r_[1 - rest[is_share[1:]].sum(), rest].reshape(len(RATES), -1)
