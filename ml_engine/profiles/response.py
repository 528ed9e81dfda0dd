"""A chamber's lateral response: the blur that turns a diamond's profile into the chamber's."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, optimize, special

from ml_engine.errors import InputError
from ml_engine.profiles.detectors import DetectorSpec

SIGMA_RANGE_MM = (0.5, 3.2)


@dataclass(frozen=True)
class Response:
    """A round cavity scanned across its axis, widened by the electrons that travel far in air.

    It is not Gaussian: part of the signal comes from the wall, and the electrons add exponential tails.
    """

    radius_mm: float
    wall: float  # the share of the signal that enters at the wall, 0 to 1
    tail_mm: float  # the decay length of the tails
    spread_mm: float = 0.0  # the σ of a Gaussian that widens it too

    def transfer(self, radians_per_mm: np.ndarray) -> np.ndarray:
        """The response's Fourier transform at these spatial frequencies."""
        phase = np.maximum(radians_per_mm * self.radius_mm, 1e-9)
        cavity = (1 - self.wall) * 2 * special.j1(phase) / phase + self.wall * special.j0(phase)
        return (
            cavity
            * np.exp(-0.5 * (radians_per_mm * self.spread_mm) ** 2)
            / (1 + (radians_per_mm * self.tail_mm) ** 2)
        )

    def blur(self, signal: np.ndarray, step_mm: float) -> np.ndarray:
        """Evenly spaced readings as this chamber would see them."""
        pad = int((self.radius_mm + 10 * self.tail_mm + 5 * self.spread_mm) / step_mm) + 1
        size = fft.next_fast_len(len(signal) + 2 * pad, real=True)
        padded = np.pad(signal, (pad, size - len(signal) - pad), mode="edge")
        spectrum = fft.rfft(padded) * self.transfer(2 * np.pi * fft.rfftfreq(size, step_mm))
        return fft.irfft(spectrum, size)[pad : pad + len(signal)]

    @property
    def sigma_mm(self) -> float:
        return _sigma_mm(self)

    @classmethod
    def with_sigma(
        cls, sigma_mm: float, radius_mm: float, wall: float = 0.25, tails: float = 1.0
    ) -> "Response":
        """The response of this cavity whose nearest Gaussian has ``sigma_mm``.

        ``tails`` is the share of the cavity's widening that is exponential. The rest is Gaussian.
        """
        radius_mm = min(radius_mm, 0.95 * sigma_mm / cls(1.0, wall, 0.0).sigma_mm)

        def widened(by_mm: float) -> "Response":
            return cls(radius_mm, wall, by_mm * tails**0.5, by_mm * (2 * (1 - tails)) ** 0.5)

        return widened(optimize.brentq(lambda by_mm: widened(by_mm).sigma_mm - sigma_mm, 0, 3 * sigma_mm))

    @classmethod
    def of(cls, detector: DetectorSpec) -> "Response":
        low_mm, high_mm = SIGMA_RANGE_MM
        if not detector.diameter_mm or not low_mm <= detector.blur_mm <= high_mm:
            raise InputError(f"a model needs a cavity diameter that blurs by {low_mm} to {high_mm} mm (σ)")
        return cls.with_sigma(detector.blur_mm, detector.diameter_mm / 2)


@lru_cache(maxsize=256)
def _sigma_mm(response: Response) -> float:
    """The Gaussian that blurs a typical 6 MV field edge most like the response, by least squares."""
    omega = np.linspace(0.01, 3, 150)
    edge, wanted = np.exp(-0.5 * omega**2) / (1 + (1.5 * omega) ** 2) / omega, response.transfer(omega)
    found = optimize.minimize_scalar(
        lambda sigma: np.sum((edge * (np.exp(-0.5 * (sigma * omega) ** 2) - wanted)) ** 2),
        bounds=(0, 20),
        method="bounded",
    )
    return float(found.x)
