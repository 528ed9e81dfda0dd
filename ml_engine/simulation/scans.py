"""Simulated water-tank scans with known answers.

The dose is an aperture under an off-axis ratio, spread by the source, by electrons and by scattered photons.
It stands for what a diamond detector reads. A chamber reads that dose through its response.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from ml_engine.formats.scans.model import CROSSLINE, DEPTH_DOSE, PHOTONS, PROFILE, BeamScan
from ml_engine.profiles.response import Response

GRID_MM = 0.1
SAD_MM = 1000.0


@dataclass(frozen=True)
class SimulatedLinac:
    energy: float = 6.0
    source_mm: float = 0.9  # σ of the geometric penumbra at the isocentre
    electron_mm: float = 0.6  # decay lengths of the two electron components
    far_electron_mm: float = 2.2
    far_electrons: float = 0.3
    head_scatter: float = 0.05
    head_scatter_mm: float = 14.0
    phantom_scatter: float = 1.0  # relative to a typical 6 MV beam
    leaf_end: float = 0.0  # the share that passes through rounded leaf ends
    transmission: float = 0.005
    horns: float = 0.04
    fff: bool = False
    slope_per_mm: float = 0.0  # a wedge, or a beam steered off centre

    @classmethod
    def random(cls, rng: np.random.Generator) -> "SimulatedLinac":
        energy = float(rng.choice([4, 6, 6, 6, 6, 10, 10, 15, 18]))
        reach = (energy / 6) ** 0.5
        return cls(
            energy=energy,
            source_mm=rng.uniform(0.5, 2.0),
            electron_mm=reach * rng.uniform(0.3, 0.9),
            far_electron_mm=reach * rng.uniform(1.5, 3.2),
            far_electrons=rng.uniform(0.15, 0.45),
            head_scatter=rng.uniform(0.02, 0.13),
            head_scatter_mm=rng.uniform(7, 35),
            phantom_scatter=rng.uniform(0.7, 1.3) / reach,
            leaf_end=rng.choice([0, rng.uniform(0, 0.2)]),
            transmission=rng.uniform(0.001, 0.015),
            horns=rng.uniform(0, 0.07),
            fff=energy in (6, 10) and rng.random() < 0.3,
            slope_per_mm=rng.uniform(-0.008, 0.008) if rng.random() < 0.08 else 0.0,
        )


@dataclass(frozen=True)
class Tank:
    step_mm: float = 1.0
    noise: float = 0.001  # relative, at full signal
    jitter_mm: float = 0.01  # error in each position
    ssd_mm: float = 1000.0


def dose(
    linac: SimulatedLinac, field_mm: float, depth_mm: float, ssd_mm: float = SAD_MM
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and dose across a square field, with 100 on the axis."""
    zoom = (ssd_mm + depth_mm) / SAD_MM
    half_mm = field_mm * zoom / 2
    size = fft.next_fast_len(int(2 * (1.2 * half_mm + 120) / GRID_MM), real=True)
    x_mm = (np.arange(size) - size // 2) * GRID_MM
    outside_mm, radius_mm = np.abs(x_mm) - half_mm, np.abs(x_mm) / zoom
    aperture = np.clip(0.5 - outside_mm / GRID_MM, 0, 1)
    leak = linac.transmission * np.exp(-((outside_mm / 80) ** 2))
    leak += linac.leaf_end * np.exp(-np.maximum(outside_mm, 0) / 1.5)
    if linac.fff:
        ratio = 1 / (1 + (radius_mm / (200 * (6 / linac.energy) ** 0.9)) ** 1.5)
    else:
        ratio = 1 + linac.horns * (1 - depth_mm / 200) * (1 - np.exp(-((radius_mm / 80) ** 2)))
    fluence = (aperture + (1 - aperture) * leak) * ratio * np.exp(linac.slope_per_mm * x_mm.clip(-150, 150))

    omega = 2 * np.pi * fft.rfftfreq(size, GRID_MM)

    def gaussian(sigma_mm: float) -> np.ndarray:
        return np.exp(-0.5 * np.minimum(omega * sigma_mm, 30) ** 2)

    def exponential(length_mm: float) -> np.ndarray:
        """An exponential kernel's spectrum, less what would have come from beyond the field's other two sides."""
        return (1 - np.exp(-half_mm / length_mm)) / (1 + (omega * length_mm) ** 2)

    head = linac.head_scatter * np.tanh(half_mm / linac.head_scatter_mm)
    source = gaussian(linac.source_mm * (2 * zoom - 1)) + head * gaussian(linac.head_scatter_mm * zoom)
    electrons = (1 - linac.far_electrons) * exponential(linac.electron_mm)
    electrons += linac.far_electrons * exponential(linac.far_electron_mm)
    photons = (
        linac.phantom_scatter * (0.04 + 0.0032 * depth_mm) * (0.2 * exponential(9) + 0.8 * exponential(50))
    )
    values = fft.irfft(fft.rfft(fluence) * source * (electrons + photons), size)
    return x_mm, 100 * values / values[size // 2]


def profile(
    linac: SimulatedLinac,
    field_mm: float,
    depth_mm: float,
    response: Response | None,
    tank: Tank,
    rng: np.random.Generator,
    **facts: Any,
) -> BeamScan:
    """A scan by a chamber, or by a diamond if ``response`` is None. ``facts`` are fields of the scan."""
    x_mm, values = dose(linac, field_mm, depth_mm, tank.ssd_mm)
    return scan_of(
        x_mm, values, field_mm, depth_mm, response, tank, rng, energy=linac.energy, fff=linac.fff, **facts
    )


def scan_of(
    x_mm: np.ndarray,
    values: np.ndarray,
    field_mm: float,
    depth_mm: float,
    response: Response | None,
    tank: Tank,
    rng: np.random.Generator,
    **facts: Any,
) -> BeamScan:
    """A scan through a dose that is already known."""
    steps = int((0.55 * field_mm * (tank.ssd_mm + depth_mm) / SAD_MM + 30) / tank.step_mm)
    at_mm = tank.step_mm * np.arange(-steps, steps + 1)
    seen = response.blur(values, GRID_MM) if response else values
    signal = np.interp(at_mm + rng.normal(0, tank.jitter_mm, at_mm.shape), x_mm, seen)
    signal += rng.normal(0, tank.noise, at_mm.shape) * np.sqrt(100 * np.abs(signal))
    known = {"axis": CROSSLINE, "depth_mm": depth_mm, "field_mm": (field_mm, field_mm), "ssd_mm": tank.ssd_mm}
    return BeamScan.from_points(PROFILE, at_mm, signal, radiation=PHOTONS, **known | facts)


def depth_dose(
    linac: SimulatedLinac, field_mm: float, tank: Tank, rng: np.random.Generator, **facts: Any
) -> BeamScan:
    z_mm = np.arange(0, 300 + tank.step_mm / 2, tank.step_mm)
    attenuation_per_mm = 0.0031 * (6 / linac.energy) ** 0.35 * (100 / field_mm) ** 0.2
    signal = (1 - 0.55 * np.exp(-z_mm / (0.75 * linac.energy))) * np.exp(-attenuation_per_mm * z_mm)
    signal *= (tank.ssd_mm / (tank.ssd_mm + z_mm)) ** 2 * rng.normal(1, tank.noise, z_mm.shape)
    known = {
        "field_mm": (field_mm, field_mm),
        "ssd_mm": tank.ssd_mm,
        "energy": linac.energy,
        "fff": linac.fff,
    }
    return BeamScan.from_points(
        DEPTH_DOSE, z_mm, 100 * signal / signal.max(), radiation=PHOTONS, **known | facts
    )
