"""A chamber's scan with a reference detector's scan of the same beam, and the response fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize

from ml_engine.formats.scans.model import BeamScan
from ml_engine.profiles.metrics import STEP_MM, NotMeasurable, profile_metrics, resample
from ml_engine.profiles.response import Response
from ml_engine.profiles.results import ProfileMetrics

# In a narrower field the edges overlap, so its width says as much about the blur as about the jaws.
_SEPARATE_EDGES_MM = 20.0


@dataclass(frozen=True)
class ScanWithTruth:
    """A chamber's scan, and the right answer in the same units and at the same positions."""

    measured: BeamScan
    truth: BeamScan


@dataclass(frozen=True)
class Pair:
    chamber: BeamScan
    reference: BeamScan

    @cached_property
    def metrics(self) -> tuple[ProfileMetrics, ProfileMetrics]:
        reference = profile_metrics(self.reference.oriented())
        return profile_metrics(self.chamber.oriented(), reference.shape), reference

    @property
    def field_mm(self) -> float:
        """The side of the field, by which pairs are held out."""
        return min(self.chamber.field_mm or self.reference.field_mm or [round(self.metrics[1].width_mm)])

    def problem(self) -> str | None:
        """Why the pair cannot be used for training, or None if it can."""
        try:
            chamber, reference = self.metrics
        except NotMeasurable as error:
            return str(error)
        if chamber.penumbra_mm is None or reference.penumbra_mm is None:
            return "a scan stops inside its penumbra"
        if abs(chamber.width_mm - reference.width_mm) > 3 + 0.01 * reference.width_mm:
            return f"the widths differ: {chamber.width_mm:.1f} and {reference.width_mm:.1f} mm"
        return None

    def aligned(self, response: Response) -> ScanWithTruth:
        """Move and scale the reference until, blurred, it lies on the chamber's scan.

        The two were set up separately, so their origins, gains and jaw positions differ a little.
        """
        chamber, (x_mm, values) = self.metrics[0], resample(self.reference.oriented())
        blurred = replace(self.reference, position_mm=x_mm, signal=response.blur(values, STEP_MM))
        seen = profile_metrics(blurred, chamber.shape)
        moved_mm = x_mm + chamber.centre_mm - seen.centre_mm
        if seen.width_mm > _SEPARATE_EDGES_MM:
            outward = np.clip(4 * (x_mm - seen.centre_mm) / seen.width_mm, -1, 1)
            moved_mm += outward * (chamber.width_mm - seen.width_mm) / 2
        gain = chamber.central_value / seen.central_value
        return ScanWithTruth(
            self.chamber.oriented(), replace(blurred, position_mm=moved_mm, signal=gain * values)
        )


def fit_response(pairs: Sequence[Pair], start: Response) -> tuple[Response, float]:
    """The response that best turns the references into the chamber's scans, and the RMS left, in percent."""
    response = start
    for _ in range(2):  # the alignment depends a little on the response
        edges = [edge for pair in pairs for edge in _edges(pair, response)]

        def residual(numbers: np.ndarray, edges: list[tuple[np.ndarray, ...]] = edges) -> np.ndarray:
            trial = Response(*numbers)
            return np.concatenate(
                [np.interp(at, x, trial.blur(y, x[1] - x[0])) - seen for x, y, at, seen in edges]
            )

        bounds = [0.5 * start.radius_mm, 0, 0], [1.6 * start.radius_mm, 1, 4]
        found = optimize.least_squares(residual, [start.radius_mm, 0.25, 1.0], bounds=bounds, ftol=1e-4)
        response = Response(*found.x.round(4).tolist())
    return response, float(np.sqrt(np.mean(found.fun**2)))


def _edges(pair: Pair, response: Response) -> list[tuple[np.ndarray, ...]]:
    """Around each edge: the reference on a grid, and the chamber's readings, in percent."""
    case, found = pair.aligned(response), pair.metrics[0]
    percent, at_mm, truth = 100 / found.central_value, case.measured.position_mm, case.truth
    covered = (at_mm > truth.position_mm[0] + 3) & (at_mm < truth.position_mm[-1] - 3)
    edges: list[tuple[np.ndarray, ...]] = []
    for edge_mm in (found.left_mm, found.right_mm):
        x_mm, near = edge_mm + np.arange(-25, 25, 0.2), covered & (np.abs(at_mm - edge_mm) < 10)
        reference = percent * np.interp(x_mm, truth.position_mm, truth.signal)
        edges.append((x_mm, reference, at_mm[near], percent * case.measured.signal[near]))
    return edges
