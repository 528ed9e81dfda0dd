"""Simulated portal dosimetry, on the dose engine's shipped beams.

A passing rate falls where the planning system's picture of the beam differs from the machine's. Both images
therefore come from the shipped beam of the field's MLC and energy, each with its own departures from it. The
measured one also gets the delivery as it happened, the day's drift and noise.

Commissioning measures the output, the leaves' transmission and their gap, so those agree closely. They must: a
point that is lit for an eighth of the MU feels an error in transmission seven times over. What is left is what a
planning system models roughly. Its size describes no real machine, and was set so that simulated plans' rates
spread about like those of the 584 chest fields in the published method.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from ml_engine.beams.model import RADII_MM, BeamModel
from ml_engine.beams.shipped import nearest_beam
from ml_engine.criteria import STANDARD
from ml_engine.delivery.maps import Fluence, FluenceGrid, fluence
from ml_engine.delivery.mlc import identify_mlc
from ml_engine.delivery.model import Delivery
from ml_engine.dose import head
from ml_engine.dose.irradiation import Irradiation
from ml_engine.dose.views import sectors_of
from ml_engine.errors import InputError
from ml_engine.gamma import pass_rate

IMAGER_PIXEL_MM = 1.0
_MARGIN_MM = 12.0
_IMAGER_SIGMA_MM = 0.7
_GLARE, _GLARE_MM = 0.05, 45.0  # the share of the signal that spreads for centimetres inside the imager


@dataclass(frozen=True)
class Departures:
    """How a planning system's beam, or a machine's, differs from the shipped one."""

    gap_mm: float = 0.0  # added to the leaf gap
    transmission: float = 1.0  # this and the next four are factors
    tongue: float = 1.0
    focal_spot: float = 1.0
    head_scatter: float = 1.0
    output: float = 1.0
    backscatter: float = 0.0  # from the imager's arm, on the gantry side, in a large field

    def applied_to(self, beam: BeamModel) -> BeamModel:
        changes = {
            "source_sigma_mm": tuple(self.focal_spot * sigma for sigma in beam.head.source_sigma_mm),
            "narrow_share": self.head_scatter * beam.head.narrow_share,
            "wide_share": self.head_scatter * beam.head.wide_share,
        }
        return beam.model_copy(update={"head": beam.head.model_copy(update=changes)}).with_leaves(
            gap_mm=beam.leaves.gap_mm + self.gap_mm,
            transmission=beam.leaves.transmission * self.transmission,
            tongue_mm=beam.leaves.tongue_mm * self.tongue,
        )


@dataclass(frozen=True)
class Portal:
    """A clinic's portal dosimetry."""

    planning: Departures = Departures(tongue=0.0, focal_spot=1.2, head_scatter=0.7)
    machine: Departures = Departures(gap_mm=-0.2, transmission=0.97, output=0.99, backscatter=0.012)
    daily_output_sd: float = 0.002
    daily_gap_sd_mm: float = 0.02
    position_sd_mm: float = 0.3  # of the imager
    noise_sd: float = 0.003  # of each pixel's signal

    def with_machine(self, **changes: float) -> "Portal":
        """The same clinic after its machine has changed and its planning system has not."""
        return replace(self, machine=replace(self.machine, **changes))


TYPICAL = Portal()


def portal_images(
    planned: Delivery,
    delivered: Delivery,
    rng: np.random.Generator,
    portal: Portal = TYPICAL,
    energy: str = "6X",
) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the measured image, in MU at ``IMAGER_PIXEL_MM``, on one grid around the field."""
    grid, beam = _grid_around(planned), beam_for(planned, energy)
    today = replace(
        portal.machine,
        output=portal.machine.output + rng.normal(0, portal.daily_output_sd),
        gap_mm=portal.machine.gap_mm + rng.normal(0, portal.daily_gap_sd_mm),
    )
    dx_mm, dy_mm = rng.normal(0, portal.position_sd_mm, 2)
    imager = replace(grid, left_mm=grid.left_mm + dx_mm, bottom_mm=grid.bottom_mm + dy_mm)
    measured = image(delivered, beam, today, imager)
    measured *= rng.normal(1, portal.noise_sd, measured.shape)
    return image(planned, beam, portal.planning, grid), measured


def measure(
    planned: Delivery,
    delivered: Delivery,
    rng: np.random.Generator,
    portal: Portal = TYPICAL,
    energy: str = "6X",
) -> dict[str, float]:
    """Percent passing at the four standard criteria, by label."""
    predicted, measured = portal_images(planned, delivered, rng, portal, energy)
    return {
        criteria.label: pass_rate(predicted, measured, IMAGER_PIXEL_MM, criteria) for criteria in STANDARD
    }


def beam_for(delivery: Delivery, energy: str) -> BeamModel:
    """The shipped beam of the delivery's MLC. One that has none borrows that of an MLC with as many layers."""
    mlc = identify_mlc([layer.boundaries_mm for layer in delivery.layers])
    if mlc in ("", "mridian"):
        mlc = "halcyon" if len(delivery.layers) > 1 else ""
    return nearest_beam(energy, mlc)


def image(delivery: Delivery, shipped: BeamModel, departures: Departures, grid: FluenceGrid) -> np.ndarray:
    """The portal image that a delivery makes, in MU of the calibration field."""
    beam, still = departures.applied_to(shipped), np.zeros(len(delivery.mu))
    # The image is in the collimator's frame, so a whole arc is one view.
    unturned = replace(delivery, gantry_deg=still, collimator_deg=still, couch_deg=None)
    arriving = np.zeros((grid.rows, grid.columns))
    for sector in sectors_of([Irradiation(unturned, beam, (0.0, 0.0, 0.0))]):
        for part in (head.direct(sector, sector.parts, grid.pixel_mm), head.smooth(sector).indirect):
            arriving += _onto(grid, part) if part else 0
    arriving *= np.interp(np.hypot(grid.y_mm[:, None], grid.x_mm), RADII_MM, beam.radial_fluence)
    sharp = spread = gaussian_filter(arriving, _IMAGER_SIGMA_MM / grid.pixel_mm, mode="constant")
    for _ in range(2):  # two boxes make a tent, at a cost that does not grow with its width
        spread = uniform_filter(spread, int(_GLARE_MM / grid.pixel_mm) | 1, mode="constant")
    arm = departures.backscatter * np.clip(grid.y_mm / 80, 0, 1)[:, None]
    output = departures.output / head.output_in_air(beam.head, np.array(beam.calibration.field_mm))
    return output * ((1 - _GLARE) * sharp + (_GLARE + arm) * spread)


def _onto(grid: FluenceGrid, source: Fluence) -> np.ndarray:
    """Linear interpolation, with nothing beyond the source's edges."""
    down, across = (
        np.maximum(1 - np.abs(to_mm[:, None] - from_mm) / source.grid.pixel_mm, 0).astype(np.float32)
        for to_mm, from_mm in ((grid.y_mm, source.grid.y_mm), (grid.x_mm, source.grid.x_mm))
    )
    return down @ source.values @ across.T


def _grid_around(planned: Delivery) -> FluenceGrid:
    coarse = fluence(planned, 4.0)
    lit = coarse.values > 0.01 * coarse.values.max()
    if not lit.any():
        raise InputError("the field has no open area with the beam on, so it has no passing rate")
    x_mm, y_mm = coarse.grid.x_mm[lit.any(axis=0)], coarse.grid.y_mm[lit.any(axis=1)]
    rows, columns = (int((np.ptp(mm) + 2 * _MARGIN_MM) / IMAGER_PIXEL_MM) for mm in (y_mm, x_mm))
    return FluenceGrid(
        float(x_mm[0]) - _MARGIN_MM, float(y_mm[0]) - _MARGIN_MM, IMAGER_PIXEL_MM, rows, columns
    )
