"""Deliveries, cut up by the direction from which they shine.

A *view* is one direction, to within a few degrees. A *sector* is seven neighbouring views: they share one direction
for everything smooth, such as scatter. Both lie on fixed angles, so that a delivery and its plan fall into the same
views, and their difference in fluence is small.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ml_engine.beams.model import BeamModel, Leaves
from ml_engine.delivery.maps import Fluence
from ml_engine.delivery.model import Delivery, LeafLayer, rotation_deg
from ml_engine.dose.irradiation import Irradiation, PlacedWedge
from ml_engine.errors import InputError
from ml_engine.patient.grid import Vector

SECTOR_DEG = 30.0
VIEW_DEG = SECTOR_DEG / 7
_TREMBLE = 0.01  # of a view
MAX_SECTORS, MAX_VIEWS = 600, 10_000  # fifty full arcs at different couch angles come to 600 and 4,200
_TOO_MANY = "the beams turn through more directions than fifty full arcs do, which is too many to calculate"


class Aim(NamedTuple):
    """Where a beam comes from, in IEC 61217 angles."""

    isocentre_mm: Vector
    gantry_deg: float
    collimator_deg: float
    couch_deg: float

    @property
    def axes(self) -> np.ndarray:
        """Rows of (z, y, x) unit vectors: the collimator's x, its y, and the way that the photons travel."""
        angles = np.radians([self.gantry_deg, self.collimator_deg, self.couch_deg])
        (cos_g, cos_c, cos_t), (sin_g, sin_c, sin_t) = np.cos(angles), np.sin(angles)
        # In the room, x is to the right of one who faces the gantry, y is toward the gantry and z is up.
        gantry = np.array([[cos_g, 0, -sin_g], [0, 1, 0], [-sin_g, 0, -cos_g]])
        collimator = np.array([[cos_c, sin_c, 0], [-sin_c, cos_c, 0], [0, 0, 1]])
        room_to_patient = np.array([[-sin_t, 0, cos_t], [cos_t, 0, sin_t], [0, -1, 0]])
        return collimator @ gantry @ room_to_patient


class Part(NamedTuple):
    """A stretch of one delivery, or a map that leaves are yet to be found for, and the factor on its MU."""

    weight: float
    delivery: Delivery | Fluence


@dataclass(frozen=True, eq=False)
class Sector:
    beam: BeamModel
    wedge: PlacedWedge | None
    aim: Aim
    parts: list[Part] = field(default_factory=list)
    views: dict[Aim, list[Part]] = field(default_factory=dict)


def sectors_of(irradiations: Iterable[Irradiation]) -> list[Sector]:
    sectors: dict[tuple[BeamModel, PlacedWedge | None, Aim], Sector] = {}
    for each in irradiations:
        if not (each.weight and each.delivery.total_mu > 0):
            continue
        delivery = _cut_at_views(each.delivery)
        delivery = replace(
            delivery, layers=tuple(_as_it_acts(one, each.beam.leaves) for one in delivery.layers)
        )
        offsets_mm = np.outer(each.beam.head.jaw_offset_mm, [-1, 1]).ravel()
        delivery = replace(delivery, jaws_mm=delivery.jaws_mm + offsets_mm)
        step_mu = np.diff(delivery.mu).clip(0)
        jaws_mm = delivery.jaws_mm[:, 3] - delivery.jaws_mm[:, 2]
        step_mu *= each.beam.head.monitor_factor((jaws_mm[1:] + jaws_mm[:-1]) / 2)
        lit = np.flatnonzero(step_mu > 0)
        wedged = np.full(len(lit), each.wedge is not None)
        if delivery.wedge_in is not None:
            wedged &= delivery.wedge_in[lit]
        turns_deg = _turns_deg(delivery)
        view_deg = _nearest_deg(turns_deg, lit, VIEW_DEG)
        sector_deg = _nearest_deg(turns_deg, lit, SECTOR_DEG)
        for (*angles_deg, has_wedge), members in _groups(np.c_[sector_deg, wedged]):
            key = each.beam, each.wedge if has_wedge else None, Aim(each.isocentre_mm, *angles_deg)
            sector = sectors.setdefault(key, Sector(*key))
            if len(sectors) > MAX_SECTORS:
                raise InputError(_TOO_MANY)
            sector.parts.append(Part(each.weight, _only(delivery, step_mu, lit[members])))
            for angles_deg, within in _groups(view_deg[members]):
                part = Part(each.weight, _only(delivery, step_mu, lit[members[within]]))
                sector.views.setdefault(Aim(each.isocentre_mm, *angles_deg), []).append(part)
    return list(sectors.values())


def _turns_deg(delivery: Delivery) -> np.ndarray:
    """(samples, 3): the gantry's, collimator's and couch's angles, counted on past 360°."""
    couch_deg = np.zeros(len(delivery.mu)) if delivery.couch_deg is None else delivery.couch_deg
    axes = delivery.gantry_deg, delivery.collimator_deg, couch_deg
    return np.column_stack([angles[0] + rotation_deg(np.asarray(angles, float)) for angles in axes])


def _cut_at_views(delivery: Delivery) -> Delivery:
    """The same motion, with a sample added wherever an axis passes from one view into the next."""
    place = _turns_deg(delivery) / VIEW_DEG + 0.5
    low, high = np.minimum(place[:-1], place[1:]), np.maximum(place[:-1], place[1:])
    # An axis that trembles on a border needs no cuts.
    counts = (
        (high - low > _TREMBLE)
        * (np.floor(high) - np.floor(low)).astype(int)
        * (np.diff(delivery.mu) > 0)[:, None]
    )
    if counts.sum() > MAX_VIEWS:
        raise InputError(_TOO_MANY)
    if not counts.any():
        return delivery
    sample, axis = (np.repeat(index, counts[counts > 0]) for index in np.nonzero(counts))
    nth = np.concatenate([np.arange(count) for count in counts[counts > 0]])
    start, end = place[sample, axis], place[sample + 1, axis]
    cuts = sample + (np.floor(low[sample, axis]) + 1 + nth - start) / (end - start)
    return delivery.at(np.union1d(np.arange(len(delivery.mu)), cuts))


def _nearest_deg(turns_deg: np.ndarray, lit: np.ndarray, step_deg: float) -> np.ndarray:
    """For each lit step, the middle of what its delivery covers of the nearest fixed angle's range."""
    starts, ends = turns_deg[lit], turns_deg[lit + 1]
    low, high = np.minimum(starts, ends).min(axis=0), np.maximum(starts, ends).max(axis=0)
    centres = np.floor((starts + ends) / 2 / step_deg + 0.5) * step_deg
    middles = (np.maximum(centres - step_deg / 2, low) + np.minimum(centres + step_deg / 2, high)) / 2
    # An axis that stands still keeps its own angle, even where it trembles between two ranges.
    middles = np.where(high - low < 1, np.median((starts + ends) / 2, axis=0), middles)
    return np.rint(middles * 10) % 3600 / 10


def _groups(keys: np.ndarray) -> Iterator[tuple[list[float], np.ndarray]]:
    """Each distinct row, with the numbers of the rows that equal it."""
    order = np.lexsort(keys.T)
    for members in np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1):
        yield keys[members[0]].tolist(), members


def _only(delivery: Delivery, step_mu: np.ndarray, steps: np.ndarray) -> Delivery:
    """The stretch that holds these steps, with MU in them alone."""
    first, last = steps.min(), steps.max()
    kept_mu = np.zeros(last - first + 2)
    kept_mu[steps - first + 1] = step_mu[steps]
    rows = slice(first, last + 2)
    layers = tuple(LeafLayer(one.boundaries_mm, one.x1_mm[rows], one.x2_mm[rows]) for one in delivery.layers)
    angles_deg = delivery.gantry_deg[rows], delivery.collimator_deg[rows]
    return Delivery(kept_mu.cumsum(), layers, delivery.jaws_mm[rows], *angles_deg)


def _as_it_acts(layer: LeafLayer, leaves: Leaves) -> LeafLayer:
    """The leaves with their gap, and with a narrow strip between neighbours that is open only where both are."""
    inner_mm = layer.boundaries_mm[1:-1, None] + np.array([-1, 1]) * max(leaves.tongue_mm, 1e-6)
    banks = []
    for bank_mm, sign, further in ((layer.x1_mm, -1, np.maximum), (layer.x2_mm, 1, np.minimum)):
        both = np.empty((len(bank_mm), 2 * bank_mm.shape[1] - 1), np.float32)
        both[:, ::2] = bank_mm + sign * leaves.gap_mm / 2
        both[:, 1::2] = further(both[:, :-2:2], both[:, 2::2])
        banks.append(both)
    return LeafLayer(np.r_[layer.boundaries_mm[0], inner_mm.ravel(), layer.boundaries_mm[-1]], *banks)
