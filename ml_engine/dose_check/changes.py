"""How a change in dose moves a structure's figures. Importing this loads nothing slow."""

from collections.abc import Sequence

import numpy as np

from ml_engine.dose_check.delivered_results import DeliveredLimits, DoseChange, Effect, StructureChange
from ml_engine.patient.dvh import NEAR_MAXIMUM_CC

DEFAULT_LIMITS = DeliveredLimits()


def figures_gy(is_target: bool, doses_gy: np.ndarray, volumes_cc: np.ndarray | float) -> np.ndarray:
    """A target's mean and D95, or any other structure's near-maximum, from points and their volumes."""
    doses_gy = doses_gy.clip(min=0)
    if isinstance(volumes_cc, float):  # many equal points, which need no sorting
        hotter = 0.95 if is_target else min(NEAR_MAXIMUM_CC / volumes_cc / len(doses_gy), 1)
        mean_gy, at_gy = doses_gy.mean(dtype=float), np.quantile(doses_gy, 1 - hotter, method="hazen")
    else:
        order = np.argsort(-doses_gy)
        hotter_cc = np.cumsum(volumes_cc[order]) - volumes_cc[order] / 2
        at_cc = 0.95 * volumes_cc.sum() if is_target else NEAR_MAXIMUM_CC
        mean_gy, at_gy = (
            np.average(doses_gy, weights=volumes_cc),
            np.interp(at_cc, hotter_cc, doses_gy[order]),
        )
    return np.array([mean_gy, at_gy] if is_target else [at_gy], float)


def bases_gy(planned_gy: np.ndarray, prescription_gy: float) -> np.ndarray:
    """What each figure's change is a share of: a target's own figures, or else the prescription.

    A target that these fractions barely reach, as in another phase, would show any change as huge.
    """
    return (
        np.maximum(planned_gy, prescription_gy / 5) if len(planned_gy) == 2 else np.array([prescription_gy])
    )


def structure_change(name: str, percents: np.ndarray) -> StructureChange:
    first, *others = (percents.round(2) + 0).tolist()
    if others:
        return StructureChange(name=name, mean_percent=first, d95_percent=others[0])
    return StructureChange(name=name, near_max_percent=first)


def percents_of(change: StructureChange) -> np.ndarray:
    figures = change.mean_percent, change.d95_percent, change.near_max_percent
    return np.array([figure for figure in figures if figure is not None])


def effect_of(structures: Sequence[StructureChange], limits: DeliveredLimits) -> Effect:
    targets = [each for each in structures if each.near_max_percent is None]
    target = max(targets, key=lambda each: abs(percents_of(each)).max())
    organs = (each for each in structures if each.near_max_percent is not None)
    organ = max(organs, key=lambda each: each.near_max_percent or 0, default=StructureChange(name=""))
    effect = Effect(
        level="within",
        target=target.name,
        mean_percent=target.mean_percent or 0,
        d95_percent=target.d95_percent or 0,
        organ=organ.name,
        near_max_percent=organ.near_max_percent,
    )
    return effect.model_copy(update={"level": limits.level(effect.worst_percent)})


def dose_change(structures: Sequence[StructureChange], limits: DeliveredLimits) -> DoseChange:
    return DoseChange(**dict(effect_of(structures, limits)), structures=tuple(structures))
