"""What is measured on a scan. Importing this loads nothing slow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProfileMetrics:
    """A profile's metrics. Edges lie at half the central value, or at the inflections if FFF or wedged."""

    shape: str
    central_value: float
    left_mm: float
    right_mm: float
    width_mm: float
    centre_mm: float
    penumbra_left_mm: float | None  # 20 to 80%, where the edge is 50%; None if the scan stops short of it
    penumbra_right_mm: float | None
    flatness_percent: float | None = None  # (max − min) / (max + min) in the central 80%
    symmetry_percent: float | None = None  # largest difference between mirrored points there
    unflatness: float | None = None  # FFF: the central value over the value at 80% of the width
    slope_left_percent_per_mm: float | None = None  # FFF: between one and two thirds of the half width
    slope_right_percent_per_mm: float | None = None
    peak_mm: float | None = None  # FFF: where those two slopes meet
    stray_readings: int = 0  # left out in finding the edges, though they count against the flatness

    @property
    def penumbra_mm(self) -> float | None:
        if self.penumbra_left_mm is None or self.penumbra_right_mm is None:
            return None
        return (self.penumbra_left_mm + self.penumbra_right_mm) / 2


@dataclass(frozen=True)
class DepthDoseMetrics:
    dmax_mm: float
    pdd_100_percent: float | None
    pdd_200_percent: float | None
    r50_mm: float | None  # where the signal falls to half; for electrons
    stray_readings: int = 0  # left out

    @property
    def pdd_20_10(self) -> float | None:
        """The dose at 200 mm over that at 100 mm, a measure of a photon beam's quality."""
        if not self.pdd_100_percent or self.pdd_200_percent is None:
            return None
        return self.pdd_200_percent / self.pdd_100_percent


Metrics = ProfileMetrics | DepthDoseMetrics
