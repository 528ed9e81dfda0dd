"""What every log and plan reader makes sure of before it hands on a delivery."""

import re

import numpy as np

from ml_engine.delivery.model import Delivery
from ml_engine.errors import InputError

MAX_POSITION_MM = 1000.0
MAX_MU = 1e6
MAX_BEAMS_IN_FILE = 500
_COUCH_REACH_DEG = 120.0  # either way from 0; the gantry stops a couch at about 100°


def check_range(values: np.ndarray, limit: float, what: str) -> None:
    if values.size and not (-limit <= values.min() and values.max() <= limit):
        raise InputError(f"impossible {what}")


def checked(delivery: Delivery) -> Delivery:
    """The same delivery, once its MU, positions and angles have been found possible."""
    check_range(delivery.mu, MAX_MU, "MU")
    check_range(delivery.jaws_mm, MAX_POSITION_MM, "jaw positions")
    check_range(delivery.gantry_deg, 360, "gantry angles")
    check_range(delivery.collimator_deg, 360, "collimator angles")
    for layer in delivery.layers:
        for values in (layer.boundaries_mm, layer.x1_mm, layer.x2_mm):
            check_range(values, MAX_POSITION_MM, "leaf positions")
    return delivery


def couch_readings(angles_deg: np.ndarray) -> np.ndarray | None:
    """A log's couch angles from 0 to 360, or None if they are fillers for a couch that gave no reading."""
    if not (np.abs(angles_deg) <= 360).all():
        return None
    angles_deg = angles_deg % 360
    return angles_deg if np.minimum(angles_deg, 360 - angles_deg).max() <= _COUCH_REACH_DEG else None


def clean_text(text: str, limit: int = 255) -> str:
    """The text as one line of limited length, without characters that a database refuses."""
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text[: 4 * limit]).strip()[:limit]
