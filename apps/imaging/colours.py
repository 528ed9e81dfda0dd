"""The colours of structures, which the viewer and the histograms share."""

from collections.abc import Mapping
from itertools import cycle

from ml_engine.patient.roles import RoiRole

TARGET_COLOURS = ("#e5202a", "#f0599c", "#f27a1a", "#b5446e")
ORGAN_COLOURS = ("#1fa84f", "#2b8cf0", "#c99a00", "#a25df0", "#00a9b5", "#8a9a1a", "#b0703c", "#6f7bd9")
BODY_COLOUR = "#8d97a5"


def structure_colours(roles: Mapping[str, RoiRole | None]) -> dict[str, str]:
    """A colour for each structure by name, from its role's palette."""
    palettes = {
        RoiRole.TARGET: cycle(TARGET_COLOURS),
        RoiRole.OAR: cycle(ORGAN_COLOURS),
        RoiRole.BODY: cycle([BODY_COLOUR]),
        None: cycle(ORGAN_COLOURS[::-1]),
    }
    return {name: next(palettes[role]) for name, role in roles.items()}
