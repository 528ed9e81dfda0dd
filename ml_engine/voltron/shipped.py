"""The dose models that come with the platform, and the fields that a model can take."""

from pathlib import Path

from ml_engine.bundles import SHIPPED, Card
from ml_engine.errors import InputError
from ml_engine.planning.case import is_coplanar
from ml_engine.planning.fields import Geometry

SITES = ("head-and-neck",)
SLOTS = 9


def folder_for(site: str = "") -> Path:
    """The site's own model, or else the general one."""
    return SHIPPED / (f"dose-{site}" if site in SITES else "dose")


def check_fields(card: Card, fields: Geometry) -> None:
    """Refuse, with the reason, fields that a model with one input channel for each beam cannot take."""
    if "preset" not in card.config or not card.config["preset"].get("slots", True):
        return
    if any(field.arc_deg for field in fields):
        lacks = "arcs"
    elif not all(is_coplanar(field.couch_deg) for field in fields):
        lacks = "couch angles"
    elif len({field.isocentre_mm for field in fields}) > 1:
        lacks = "several isocentres"
    elif (count := len({field.gantry_deg for field in fields})) > SLOTS:
        lacks = f"{count} beam directions"
    else:
        return
    raise InputError(
        f"the model {card.name} takes 1 to {SLOTS} coplanar fixed beams about one isocentre, not {lacks}"
    )
