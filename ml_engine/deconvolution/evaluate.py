"""Scoring corrections against reference scans."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ml_engine.deconvolution.classical import METHODS
from ml_engine.deconvolution.pairs import Pair
from ml_engine.formats.scans.model import BeamScan
from ml_engine.profiles.compare import agreement

UNCORRECTED, NETWORK = "measured", "network"


@dataclass(frozen=True)
class ProfileScore:
    """How close one method brings one chamber scan to its reference."""

    method: str
    field_mm: float
    left_mm: float  # penumbra less the reference's
    right_mm: float
    pass_rate: float  # gamma, 0.5%/0.5 mm, global, 5% cut-off
    points: int


def score(method: str, pair: Pair, result: BeamScan) -> ProfileScore:
    found = agreement(pair.reference, result)
    # A result without a penumbra has lost all of it.
    lost_mm = -(pair.metrics[1].penumbra_mm or 0.0)
    left_mm, right_mm = (
        lost_mm if v is None else v for v in (found.penumbra_left_mm, found.penumbra_right_mm)
    )
    return ProfileScore(method, pair.field_mm, left_mm, right_mm, found.pass_rate, found.points)


def score_baselines(pairs: Iterable[Pair], sigma_mm: float) -> list[ProfileScore]:
    """Score the scans as measured, and after each classical method."""
    methods = {UNCORRECTED: lambda scan, _: scan, **METHODS}
    return [
        score(name, pair, method(pair.chamber, sigma_mm))
        for pair in pairs
        for name, method in methods.items()
    ]


def summarise(scores: Sequence[ProfileScore]) -> dict[str, dict[str, Any]]:
    """Average the scores by method. A profile's two edges are averaged first, except in ``edge_error_mm``."""
    summary = {}
    for method in dict.fromkeys(found.method for found in scores):
        own = [found for found in scores if found.method == method]
        errors_mm = np.array([(found.left_mm, found.right_mm) for found in own])
        rate = np.average([found.pass_rate for found in own], weights=[found.points for found in own])
        summary[method] = {
            "profiles": len(own),
            "penumbra_error_mm": round(float(np.abs(errors_mm.mean(axis=1)).mean()), 3),
            "edge_error_mm": round(float(np.abs(errors_mm).mean()), 3),
            "gamma_percent": round(float(rate), 2),
        }
    return summary


def by_field(scores: Sequence[ProfileScore]) -> list[dict[str, Any]]:
    """Summarise the scores for each field size."""
    return [
        {"field_mm": size_mm, "methods": summarise([found for found in scores if found.field_mm == size_mm])}
        for size_mm in sorted({found.field_mm for found in scores})
    ]


def fields_made_worse(fields: Sequence[dict[str, Any]]) -> list[float]:
    """The field sizes, in mm, at which the network's penumbra error exceeds the uncorrected scan's."""

    def error_mm(field: dict[str, Any], method: str) -> float:
        return field["methods"][method]["penumbra_error_mm"]

    return [field["field_mm"] for field in fields if error_mm(field, NETWORK) > error_mm(field, UNCORRECTED)]
