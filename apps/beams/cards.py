"""A fitted beam as the registry keeps it: the numbers and evidence on its card, and its curves beside that."""

from dataclasses import dataclass
from datetime import date

import numpy as np
from pydantic import TypeAdapter

from apps.registry.models import Task
from ml_engine.beams.model import BeamModel
from ml_engine.bundles import Bundle, Card
from ml_engine.commissioning.results import GapTuning, LeftOut, Overlay, Validation

INTENDED_USE = "An independent recalculation of photon plans' doses. It is not for planning treatments."


@dataclass(frozen=True)
class TunedOn:
    parent: int  # the version whose leaf gap was tuned
    plans: tuple[int, ...]  # one for each of the result's doses
    measured_gy: tuple[float, ...]  # likewise; empty if it was tuned on planned doses
    result: GapTuning


@dataclass(frozen=True)
class Origin:
    """What a beam was made from. A field that is added later needs a default."""

    machine: int
    measured_on: date  # the day of its earliest scans; for those without a date, when they were added
    sets: tuple[tuple[int, int], ...] = ()  # each scan set's id and revision
    scans: tuple[int, ...] = ()
    factor_table: int | None = None
    by_leaves: bool = False
    notes: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    tuning: TunedOn | None = None


_ORIGIN, _VALIDATION = TypeAdapter(Origin), TypeAdapter(Validation)


def bundle_for(
    beam: BeamModel,
    validation: Validation,
    overlays: tuple[Overlay, ...],
    origin: Origin,
    *,
    simulated: bool = False,
) -> Bundle:
    card = Card(
        Task.BEAM.value,
        beam.name,
        INTENDED_USE,
        simulated=simulated,
        config=beam.model_dump(mode="json"),
        data=_ORIGIN.dump_python(origin, mode="json"),
        metrics=_VALIDATION.dump_python(validation, mode="json"),
    )
    return Bundle(card, {str(number): np.array(one, np.float32) for number, one in enumerate(overlays)})


def beam_on(card: Card) -> BeamModel:
    return BeamModel.model_validate(card.config)


def origin_on(card: Card) -> Origin:
    return _ORIGIN.validate_python(card.data)


def validation_on(card: Card) -> Validation:
    return _VALIDATION.validate_python(card.metrics)


def overlays_in(bundle: Bundle) -> tuple[Overlay, ...]:
    return tuple(Overlay(*bundle.tensors[str(number)]) for number in range(len(bundle.tensors)))
