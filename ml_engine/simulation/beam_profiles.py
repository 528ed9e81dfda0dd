"""Profiles in water from a beam model, with the dose engine's physics and without its voxels.

The engine's voxels would blur a penumbra as much as a small chamber does. In water, though, its kernels are the same
everywhere, so a profile is the fluence convolved with each kernel's line spread, at any resolution.
"""

import numpy as np
from scipy import fft, special

from ml_engine.beams.model import RADII_MM, SOURCE_AXIS_MM, BeamModel
from ml_engine.dose import spectrum
from ml_engine.dose.head import WIDE_SIGMA_MM
from ml_engine.simulation.scans import GRID_MM

_RINGS_MM = np.geomspace(0.005, 800, 130)  # outer radii of rings around a ray
_COSINES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
# In the published point kernels, the electrons' Legendre moment of order n is their mean cosine to these powers.
_COSINE_POWERS = np.arange(25) ** 1.43
_WATER_BELOW_MM = 100.0


def random_beam(rng: np.random.Generator) -> BeamModel:
    """A plausible photon beam. Its ranges are wide, and it takes nothing from the shipped beams."""
    megavolts = int(rng.choice([4, 6, 6, 6, 6, 10, 10, 15, 18]))
    fff = megavolts in (6, 10) and rng.random() < 0.3
    radii_mm = np.array(RADII_MM)
    if fff:
        radial = 1 / (1 + (radii_mm / (200 * (6 / megavolts) ** 0.9)) ** 1.5)
    else:
        radial = 1 + rng.uniform(0, 0.08) * (1 - np.exp(-((radii_mm / 80) ** 2)))
    source_mm = rng.uniform(0.5, 2.0)
    numbers = {
        "spectrum": {
            "attenuation_per_mm": 0.0046
            * (6 / megavolts) ** 0.45
            * rng.uniform(0.93, 1.07)
            * (1 + 0.1 * fff),
            "width": rng.uniform(0.6, 1.3),
            "softening": 0 if fff else rng.uniform(0, 0.2),
        },
        "kernel": {"electron_range": rng.uniform(0.7, 1.3), "far_scatter": rng.uniform(0.8, 1.2)},
        "head": {
            "source_sigma_mm": (source_mm, source_mm),
            "narrow_share": rng.uniform(0.01, 0.06 if fff else 0.12),
            "narrow_sigma_mm": rng.uniform(7, 35),
            "wide_share": rng.uniform(0, 0.03 if fff else 0.06),
            "backscatter": 0,
            "contamination": rng.uniform(0.1, 0.5),
            "contamination_range_mm": megavolts * rng.uniform(0.6, 1.4),
        },
        "radial_fluence": radial.tolist(),
        "leaves": {"transmission": rng.uniform(0.001, 0.02), "gap_mm": rng.uniform(0, 1.5), "tongue_mm": 0},
    }
    energy = f"{megavolts}{'FFF' if fff else 'X'}"
    return BeamModel.model_validate(
        {"name": "Simulated", "source": "Drawn at random.", "energy": energy, "mlc": "millennium120"}
        | numbers
    )


def beam_profile(
    beam: BeamModel,
    field_mm: float,
    depth_mm: float,
    ssd_mm: float = SOURCE_AXIS_MM,
    *,
    by_leaves: bool = False,
    slope_per_mm: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and dose across a square field, with 100 on the axis. A slope stands for a wedge."""
    physics, head, zoom = spectrum.physics_of(beam), beam.head, (ssd_mm + depth_mm) / SOURCE_AXIS_MM
    half_mm = field_mm * zoom / 2
    size = fft.next_fast_len(int(2 * (1.2 * half_mm + 180) / GRID_MM), real=True)
    x_mm = (np.arange(size) - size // 2) * GRID_MM
    omega = 2 * np.pi * fft.rfftfreq(size, GRID_MM)
    depths_mm = spectrum.DEPTH_STEP_MM * np.arange(physics.kerma.shape[1])
    layer = round(depth_mm / spectrum.DEPTH_STEP_MM)

    outside_mm = np.abs(x_mm) - half_mm
    fluence = np.clip(0.5 - outside_mm / GRID_MM, 0, 1)
    if by_leaves:
        # The engine widens the opening by the leaf gap. Here the same light fades into the rounded leaf ends.
        ends = beam.leaves.gap_mm / 2 / 2.5 * np.exp(-np.maximum(outside_mm, 0) / 2.5)
        fluence += (1 - fluence) * (ends + beam.leaves.transmission * (outside_mm < 60))
    off_axis = physics.radial * physics.kerma[:, layer] / physics.kerma[0, layer]
    fluence *= np.interp(np.abs(x_mm) / zoom, spectrum.RADIUS_STEP_MM * np.arange(len(off_axis)), off_axis)
    fluence *= np.exp(slope_per_mm * x_mm.clip(-150, 150))

    def gaussian(sigma_mm: float) -> np.ndarray:
        """A blur's spectrum, less what would have come from beyond the field's other two sides."""
        within = special.erf(field_mm / 2 / (2**0.5 * sigma_mm))
        return within * np.exp(-0.5 * np.minimum(omega * sigma_mm * zoom, 30) ** 2)

    def spread(rates: np.ndarray, moments: np.ndarray, released: np.ndarray) -> np.ndarray:
        rings = _rings(rates, moments, depths_mm, released, depth_mm)
        return fft.rfft(fft.ifftshift(_line_spread(rings, x_mm, half_mm))).real

    direct = gaussian(head.source_sigma_mm[0])
    indirect = head.narrow_share * gaussian(head.narrow_sigma_mm) + head.wide_share * gaussian(WIDE_SIGMA_MM)
    response = (
        direct * spread(*_electron_kernel(physics), physics.kerma[0])
        + (direct + indirect) * spread(spectrum.SCATTER_RATES, physics.scatter_moments, physics.scatter[0])
        + indirect * physics.built_up[0, layer]
        + gaussian(head.contamination_sigma_mm) * physics.contamination[0, layer]
    )
    values = fft.irfft(fft.rfft(fluence) * response, size)
    return x_mm, 100 * values / values[size // 2]


def _electron_kernel(physics: spectrum.Physics) -> tuple[np.ndarray, np.ndarray]:
    """The rate and moments of one exponential that carries electrons as far forward as the engine does.

    The engine's own terms are fitted to its voxels. Within a millimetre of a ray they can give a negative dose.
    """
    cosine = 0.74 + 0.064 * np.log(physics.forward_mm)  # as the point kernels have it, from 1 to 10 MeV
    return np.array([cosine / physics.forward_mm]), cosine ** _COSINE_POWERS[None]


def _rings(
    rates: np.ndarray, moments: np.ndarray, depths_mm: np.ndarray, released: np.ndarray, depth_mm: float
) -> np.ndarray:
    """The energy that one ray leaves in each ring around it at this depth, from all that it released on its way."""
    shares = spectrum.shares(moments, np.ones(1), _COSINES[:, None], _WEIGHTS / 2)
    paths_mm = np.r_[0, _RINGS_MM] / np.sqrt(1 - _COSINES**2)[:, None]
    absorbed = -np.diff(np.einsum("dk,kdr->dr", shares, np.exp(-rates[:, None, None] * paths_mm)))
    from_mm = depth_mm - _COSINES[:, None] * (paths_mm[:, 1:] + paths_mm[:, :-1]) / 2
    in_water = (from_mm > 0) & (from_mm < depth_mm + _WATER_BELOW_MM)
    return (absorbed * in_water * np.interp(from_mm, depths_mm, released)).sum(axis=0)


def _line_spread(rings: np.ndarray, x_mm: np.ndarray, half_mm: float) -> np.ndarray:
    """The energy in each step of ``x_mm`` from a line of rays that is as long as the field."""
    radii_mm = _RINGS_MM / np.sqrt(_RINGS_MM[1] / _RINGS_MM[0])
    # Of each quarter of a ring, the angle that lies within a distance of the line, and beside its length.
    angles = np.arcsin(np.minimum(_RINGS_MM[:, None] / radii_mm, 1)) - np.arccos(
        np.minimum(half_mm / radii_mm, 1)
    )
    within = angles.clip(min=0) @ rings / np.pi
    edges_mm = np.r_[x_mm, x_mm[-1] + GRID_MM] - GRID_MM / 2
    return np.diff(np.sign(edges_mm) * np.interp(np.abs(edges_mm), _RINGS_MM, within))
