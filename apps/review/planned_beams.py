"""A planned beam's angles in words, and its apertures as small pictures."""

from dataclasses import dataclass

import numpy as np

from ml_engine.delivery.apertures import openings, strips
from ml_engine.delivery.model import Delivery, rotation_deg

MAX_APERTURES = 16


def angles_text(angles_deg: np.ndarray | None) -> str:
    """An axis's angle, or its sweep, such as "181° to 179°, clockwise"."""
    if angles_deg is None:
        return "—"
    first, last = (f"{round(float(angle), 1) % 360:g}°" for angle in angles_deg[[0, -1]])
    turned_deg = rotation_deg(angles_deg)
    if np.ptp(turned_deg) < 0.1:
        return first
    if np.ptp(turned_deg) > abs(turned_deg[-1]) + 0.1:
        return f"{first} to {last}, turning both ways"
    return f"{first} to {last}, {'clockwise' if turned_deg[-1] > 0 else 'anticlockwise'}"


@dataclass(frozen=True)
class Aperture:
    path: str  # SVG, in mm, with y down
    caption: str


@dataclass(frozen=True)
class Apertures:
    shown: list[Aperture]
    half_width_mm: int  # of the square about the beam's axis that holds them all
    is_every_segment: bool


def apertures_of(delivery: Delivery) -> Apertures:
    """Each segment of a beam that has few still ones; otherwise its opening at even steps of MU."""
    segments = np.flatnonzero(np.diff(delivery.mu) > 0)
    moves_mm = [np.diff(axis, axis=0)[segments] for axis in (delivery.jaws_mm, *delivery.banks_mm)]
    is_every = len(segments) <= MAX_APERTURES and all(np.abs(move).max(initial=0) < 0.5 for move in moves_mm)
    if is_every:
        states, captions = (
            delivery.at(segments + 0.5),
            [f"{mu:.1f} MU" for mu in np.diff(delivery.mu)[segments]],
        )
    else:
        states = delivery.at_even_mu(MAX_APERTURES)
        captions = [f"At {mu:.0f} MU" for mu in states.mu]
        if np.ptp(rotation_deg(states.gantry_deg)) > 1:
            captions = [
                f"{text}, {angle:.0f}°" for text, angle in zip(captions, states.gantry_deg, strict=True)
            ]
    left, right, height = openings(states)
    top = np.minimum(strips(states).edges_mm[1:], states.jaws_mm[:, 3:])
    is_open = height > 0
    reach_mm = max(np.abs(edge[is_open]).max(initial=10) for edge in (left, right, top, top - height))
    shown = [
        Aperture(
            "".join(f"M{x1:.1f} {-y:z.1f}H{x2:.1f}v{h:.1f}H{x1:.1f}z" for x1, x2, y, h in strip[opened]),
            caption,
        )
        for strip, opened, caption in zip(
            np.stack([left, right, top, height], -1), is_open, captions, strict=True
        )
    ]
    return Apertures(shown, 5 * int(reach_mm // 5 + 1), is_every)
