"""What every log and plan reader makes sure of before it hands on a delivery."""

import re

import numpy as np

from ml_engine.delivery.model import Delivery
from ml_engine.errors import InputError

MAX_POSITION_MM = 1000.0
MAX_MU = 1e6
MAX_FIELDS = 500


def check_range(values: np.ndarray, limit: float, what: str) -> None:
    if values.size and not (-limit <= values.min() and values.max() <= limit):
        raise InputError(f"impossible {what}")


def checked(delivery: Delivery) -> Delivery:
    check_range(delivery.mu, MAX_MU, "MU")
    check_range(delivery.jaws_mm, MAX_POSITION_MM, "jaw positions")
    check_range(delivery.gantry_deg, 360, "gantry angles")
    check_range(delivery.collimator_deg, 360, "collimator angles")
    for layer in delivery.layers:
        for values in (layer.boundaries_mm, layer.x1_mm, layer.x2_mm):
            check_range(values, MAX_POSITION_MM, "leaf positions")
    return delivery


def clean_text(text: str, limit: int = 255) -> str:
    """One line that a database will store."""
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text[: 4 * limit]).strip()[:limit]
