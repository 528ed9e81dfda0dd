"""A geometry as the directions that get a fluence map each. An arc has one for every 12° or so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ml_engine.beams.model import BeamModel
from ml_engine.delivery.maps import Fluence
from ml_engine.dose.views import SECTOR_DEG, Aim, Part, Sector
from ml_engine.patient.grid import Vector, vector
from ml_engine.planning.fields import Geometry
from ml_engine.voltron.beamlets import to_engine
from ml_engine.voltron.equipment import Equipment

# Many arcs together are stepped more coarsely, to keep to so many directions. Past the widest step, a map
# would no longer fit the target from the ends of its span.
ARC_STEP_DEG, WIDEST_STEP_DEG, ARC_DIRECTIONS = 12.0, 30.0, 72
_VIEW_DEG = 6.0


@dataclass(frozen=True)
class Direction:
    aim: Aim
    beam: BeamModel
    span_deg: float = 0.0  # of gantry angle, about the aim's, over which an arc gives this map


def directions_of(
    fields: Geometry, isocentre_mm: Vector, equipment: Equipment, least_step_deg: float = ARC_STEP_DEG
) -> list[Direction]:
    shared_deg = sum(field.arc_deg for field in fields) / ARC_DIRECTIONS
    step_deg = max(least_step_deg, min(shared_deg, WIDEST_STEP_DEG))
    found = []
    for field in fields:
        # Files round the isocentre differently, and the optimiser would magnify even a micrometre.
        centre_mm = vector(np.round(field.isocentre_mm or isocentre_mm, 1))
        count = max(math.ceil(field.arc_deg / step_deg), 1)
        span_deg, beam = field.arc_deg / count, equipment.beam_for(field.energy)
        for step in range(count):
            aim = Aim(centre_mm, (field.gantry_deg + (step + 0.5) * span_deg) % 360, 0.0, field.couch_deg)
            found.append(Direction(aim, beam, span_deg))
    return list(dict.fromkeys(found))


def sectors_for(directions: Sequence[Direction], maps: Sequence[Fluence | None]) -> list[Sector]:
    """The maps as the dose engine takes them. An arc's map is shone from across its span, so it leaves no streak."""
    sectors: dict[tuple[BeamModel, Aim], Sector] = {}
    for each, wanted in zip(directions, maps, strict=True):
        if not wanted:
            continue
        aim, fluence = each.aim, to_engine(wanted, each.beam)
        shared = aim._replace(gantry_deg=(aim.gantry_deg // SECTOR_DEG + 0.5) * SECTOR_DEG)
        key = each.beam, shared if each.span_deg else aim
        sector = sectors.setdefault(key, Sector(each.beam, None, key[1]))
        sector.parts.append(Part(1.0, fluence))
        count = max(math.ceil(each.span_deg / _VIEW_DEG), 1)
        for share in (np.arange(count) + 0.5) / count - 0.5:
            view = aim._replace(gantry_deg=aim.gantry_deg + share * each.span_deg)
            sector.views.setdefault(view, []).append(Part(1 / count, fluence))
    return list(sectors.values())
