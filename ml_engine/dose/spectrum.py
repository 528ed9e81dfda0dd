"""What a beam's photons do in water: how much energy they release at each depth, and where it goes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ml_engine.beams.model import RADII_MM, BeamModel, nominal_mv
from ml_engine.dose import lattice

# A kernel is a sum of exponentials, each with a Legendre series for its directions. Their rates are the same for
# every beam, so that all of a plan's beams can be transported together.
SCATTER_RATES = np.array([0.003, 0.03])  # per mm of water
_SCATTER_ORDER = 8
RADIUS_STEP_MM, DEPTH_STEP_MM = 4.0, 2.0
_RADII_MM = np.arange(0, RADII_MM[-1] + 1, RADIUS_STEP_MM)
_DEPTHS_MM = np.arange(0, 801, DEPTH_STEP_MM)
_KERNEL_DEPTH_MM = 70.0  # the spectrum at this depth shapes the kernels everywhere

# Water's attenuation is NIST's. The other columns were fitted to the point kernels of Mackie et al., Phys Med
# Biol 33:1 (1988): the electrons' share of the released energy, their mean range and mean cosine, then the share
# and mean cosine of the scattered photons' two exponentials.
_WATER = np.array(
    [
        # MeV, 1/mm, share, mm, cosine, far share, cosine, near share, cosine
        (0.1, 0.01707, 0.152, 0.02, 0.67, 1.464, 0.090, -0.051, 0.05),
        (0.2, 0.01370, 0.218, 0.05, 0.67, 1.236, 0.191, -0.051, 0.08),
        (0.3, 0.01186, 0.270, 0.12, 0.67, 1.092, 0.271, -0.038, 0.13),
        (0.5, 0.009687, 0.341, 0.34, 0.686, 0.924, 0.379, -0.024, 0.20),
        (1.0, 0.007072, 0.439, 1.06, 0.729, 0.724, 0.513, -0.015, 0.30),
        (1.5, 0.005754, 0.492, 1.95, 0.762, 0.623, 0.577, -0.014, 0.37),
        (2.0, 0.004942, 0.528, 2.91, 0.788, 0.558, 0.617, -0.015, 0.46),
        (3.0, 0.003969, 0.575, 4.91, 0.826, 0.473, 0.669, -0.015, 0.65),
        (4.0, 0.003403, 0.606, 6.86, 0.852, 0.418, 0.702, -0.015, 0.74),
        (6.0, 0.002770, 0.651, 10.8, 0.885, 0.349, 0.735, -0.016, 0.78),
        (10.0, 0.002219, 0.704, 17.8, 0.919, 0.279, 0.769, -0.017, 0.81),
        (15.0, 0.001941, 0.741, 26.0, 0.939, 0.239, 0.793, -0.019, 0.82),
        (20.0, 0.001813, 0.760, 33.6, 0.951, 0.220, 0.813, -0.021, 0.82),
    ]
)


@dataclass(frozen=True, eq=False)
class Physics:
    """A beam's tables, for unit fluence. The first four go by (radius off axis, depth in water)."""

    kerma: np.ndarray  # given to electrons
    scatter: np.ndarray  # given to scattered photons
    built_up: np.ndarray  # the electrons' dose in a broad field, for fluence too smooth to need transport
    contamination: np.ndarray
    radial: np.ndarray  # (radius,): the fluence off the axis
    electron_moments: np.ndarray  # (rate, order)
    scatter_moments: np.ndarray  # (rate, order)

    @property
    def forward_mm(self) -> float:
        """How far along the beam the electrons carry their energy in water, on average."""
        return float(self.electron_moments[:, 1] @ (1 / lattice.RATES))


@lru_cache(maxsize=64)
def physics_of(beam: BeamModel, hardening: float = 0.0) -> Physics:
    """The tables of a beam, whose spectrum a wedge may have hardened."""
    top_mev = nominal_mv(beam.energy) * 1.1
    log_mev = np.linspace(np.log(0.15), np.log(top_mev), 32, endpoint=False)
    known = np.log(_WATER[:, 0])
    attenuation, range_mm = (np.exp(np.interp(log_mev, known, np.log(_WATER[:, n]))) for n in (1, 3))
    share, cosine, far, far_cosine, near, near_cosine = (
        np.interp(log_mev, known, _WATER[:, n]) for n in (2, 4, 5, 6, 7, 8)
    )
    spectrum, kernel = beam.spectrum, beam.kernel
    # Bells with every peak; then, at each radius, the one that is attenuated as the beam is there.
    tilts = np.linspace(-4, 8, 241)
    shape = -0.5 * ((log_mev - np.log(top_mev / 3)) / spectrum.width) ** 2 + np.log1p(
        -np.exp(log_mev) / top_mev
    )
    bells = np.exp(shape + tilts[:, None] * log_mev) * attenuation * share
    attenuations = np.log(bells.sum(axis=1) / (bells @ np.exp(-attenuation * 200))) / 200
    wanted = (
        spectrum.attenuation_per_mm * (1 - hardening) * (1 + spectrum.softening * (_RADII_MM / 200) ** 1.5)
    )
    released = np.exp(shape + np.interp(-wanted, -attenuations, tilts)[:, None] * log_mev) * attenuation
    released /= released @ share[:, None]  # so that the radial fluence is the kerma in air
    left = np.exp(-attenuation[:, None] * _DEPTHS_MM)
    kerma, scatter = (released * share) @ left, (released * far) @ left

    mix = released[0] * np.exp(-attenuation * _KERNEL_DEPTH_MM)
    electrons = lattice.electron_moments(mix * share, range_mm * kernel.electron_range, cosine)
    orders = np.arange(_SCATTER_ORDER + 1)
    far_moments = mix * far @ (far_cosine[:, None] + kernel.forwardness) ** orders * kernel.far_scatter
    near_moments = mix * (near + kernel.near_scatter) @ near_cosine[:, None] ** orders
    # Electrons that leave at an angle go less deep, so each exponential builds up sooner by its mean cosine.
    forward = electrons[:, 1].sum()
    missing = electrons[:, 0] @ np.exp(-lattice.RATES[:, None] * _DEPTHS_MM / forward)
    contamination = beam.head.contamination * np.exp(-_DEPTHS_MM / beam.head.contamination_range_mm)
    tables = kerma, scatter, kerma * (1 - missing), np.broadcast_to(contamination, kerma.shape)
    to_electrons, to_photons, built_up, at_skin = (np.ascontiguousarray(each, np.float32) for each in tables)
    radial = np.interp(_RADII_MM, RADII_MM, beam.radial_fluence)
    photons = np.array([far_moments, near_moments]) / (mix @ far)
    return Physics(to_electrons, to_photons, built_up, at_skin, radial, electrons, photons)


def shares(moments: np.ndarray, along: np.ndarray, directions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of the energy that takes each (direction, rate), for a beam that travels ``along``."""
    orders = np.arange(moments.shape[1])
    series = np.polynomial.legendre.legvander(directions @ along, orders[-1]) * (2 * orders + 1)
    result = weights[:, None] * (series @ moments.T)
    return result + weights[:, None] * (moments[:, 0] - result.sum(axis=0))  # what the quadrature misses
