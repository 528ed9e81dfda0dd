"""Simulated portal dosimetry.

A passing rate falls where the planning system's picture of the beam differs from the machine's. Both images
therefore come from one model with two sets of parameters; the measured one also gets the delivery as it
happened, the day's drift and noise. The parameters describe no real machine: their mismatch was set so that
rates spread about like those of the 584 chest fields in the published method.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from ml_engine.criteria import STANDARD
from ml_engine.delivery.maps import FluenceGrid, fluence
from ml_engine.delivery.model import Delivery, LeafLayer
from ml_engine.errors import InputError
from ml_engine.gamma import pass_rate

IMAGER_PIXEL_MM = 1.0
_MARGIN_MM = 12.0
_SHUT_MM = 0.3
_SCATTER_MM = 45.0


@dataclass(frozen=True)
class PortalBeamModel:
    """How leaves and imager turn MU into an image."""

    leaf_end_mm: float = 0.7  # radiation reaches this far past each rounded tip: half the dosimetric leaf gap
    tongue_mm: float = 0.25  # the shadow between neighbouring leaves, as a fully blocked width
    transmission: float = 0.015
    interleaf: float = 0.0  # extra transmission along leaf sides
    blur_mm: float = 1.3  # source and detector together, as a Gaussian's σ
    scatter: float = 0.10  # the share of the signal that arrives from centimetres away
    backscatter: float = 0.0  # from the imager's arm, on the gantry side, in a large field
    output: float = 1.0


@dataclass(frozen=True)
class Portal:
    """A clinic's portal dosimetry."""

    planning: PortalBeamModel = PortalBeamModel()
    machine: PortalBeamModel = PortalBeamModel(
        leaf_end_mm=0.37,
        tongue_mm=0.58,
        transmission=0.008,
        interleaf=0.003,
        blur_mm=1.15,
        backscatter=0.012,
        output=0.986,
    )
    daily_output_sd: float = 0.002
    daily_leaf_end_sd_mm: float = 0.01
    position_sd_mm: float = 0.3  # of the imager
    noise_sd: float = 0.003  # of each pixel's signal

    def with_machine(self, **changes: float) -> "Portal":
        """The same clinic after its machine has changed and its planning system has not."""
        return replace(self, machine=replace(self.machine, **changes))


TYPICAL = Portal()


def portal_images(
    planned: Delivery, delivered: Delivery, rng: np.random.Generator, portal: Portal = TYPICAL
) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the measured image, in MU at ``IMAGER_PIXEL_MM``, on one grid around the field."""
    grid = _grid_around(planned)
    today = replace(
        portal.machine,
        output=portal.machine.output + rng.normal(0, portal.daily_output_sd),
        leaf_end_mm=portal.machine.leaf_end_mm + rng.normal(0, portal.daily_leaf_end_sd_mm),
    )
    dx_mm, dy_mm = rng.normal(0, portal.position_sd_mm, 2)
    imager = replace(grid, left_mm=grid.left_mm + dx_mm, bottom_mm=grid.bottom_mm + dy_mm)
    measured = image(delivered, today, imager)
    return image(planned, portal.planning, grid), measured * rng.normal(1, portal.noise_sd, measured.shape)


def measure(
    planned: Delivery, delivered: Delivery, rng: np.random.Generator, portal: Portal = TYPICAL
) -> dict[str, float]:
    """Percent passing at the four standard criteria, by label."""
    predicted, measured = portal_images(planned, delivered, rng, portal)
    return {
        criteria.label: pass_rate(predicted, measured, IMAGER_PIXEL_MM, criteria) for criteria in STANDARD
    }


def image(delivery: Delivery, model: PortalBeamModel, grid: FluenceGrid) -> np.ndarray:
    """The portal image that a delivery makes under this model, in MU."""
    leaves = tuple(_as_radiation_sees(layer, model) for layer in delivery.layers)
    direct = fluence(replace(delivery, layers=leaves), grid=grid).values
    blocked = fluence(replace(delivery, layers=()), grid=grid).values - direct
    leakage = np.full(grid.rows, model.transmission)
    for layer in delivery.layers:
        to_side_mm = np.abs(grid.y_mm[:, None] - layer.boundaries_mm).min(axis=1)
        leakage += model.interleaf * np.maximum(1 - to_side_mm / grid.pixel_mm, 0)
    sharp = gaussian_filter(
        direct + leakage[:, None] * blocked, model.blur_mm / grid.pixel_mm, mode="constant"
    )
    spread = sharp
    for _ in range(2):  # two boxes make a tent, at a cost that does not grow with its width
        spread = uniform_filter(spread, int(_SCATTER_MM / grid.pixel_mm) | 1, mode="constant")
    arm = model.backscatter * np.clip(grid.y_mm / 80, 0, 1)[:, None]
    return model.output * ((1 - model.scatter) * sharp + (model.scatter + arm) * spread)


def _as_radiation_sees(layer: LeafLayer, model: PortalBeamModel) -> LeafLayer:
    """Tips set back, and between each two rows a thin one that is open only where both are."""
    reach_mm = model.leaf_end_mm * (layer.x2_mm - layer.x1_mm > _SHUT_MM)
    x1_mm, x2_mm = (
        np.repeat(bank, 2, axis=1)[:, :-1] for bank in (layer.x1_mm - reach_mm, layer.x2_mm + reach_mm)
    )
    x1_mm[:, 1::2] = np.maximum(x1_mm[:, :-1:2], x1_mm[:, 2::2])
    x2_mm[:, 1::2] = np.minimum(x2_mm[:, :-1:2], x2_mm[:, 2::2])
    edges_mm = layer.boundaries_mm
    sides_mm = (edges_mm[1:-1, None] + np.array([-0.5, 0.5]) * max(model.tongue_mm, 1e-3)).ravel()
    return LeafLayer(np.r_[edges_mm[0], sides_mm, edges_mm[-1]], x1_mm, x2_mm)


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
