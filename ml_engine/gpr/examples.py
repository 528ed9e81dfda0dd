"""Measured results with the fields they were measured on: what a model learns from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import numpy as np

from ml_engine.gpr.inputs import FieldInput

FieldMetrics = Mapping[str, float | None]


@dataclass(frozen=True, eq=False)
class ExampleField:
    """One field as a model sees it: its packed network input and its complexity metrics."""

    stored: bytes  # of a FieldInput; unpacked it is some fifty times the size
    metrics: FieldMetrics
    machine: str = ""
    technique: str = ""
    energy: str = ""
    figures: FieldMetrics = field(default_factory=dict)  # of its plan's dose check, if it has one yet

    def input(self) -> FieldInput:
        return FieldInput.from_bytes(self.stored)

    @property
    def features(self) -> FieldMetrics:
        """The metrics and figures, and a flag for each of machine, technique and energy."""
        flags = (f"machine={self.machine}", f"technique={self.technique}", f"energy={self.energy}")
        return {**self.metrics, **self.figures, **dict.fromkeys(flags, 1.0)}


@dataclass(frozen=True, eq=False)
class Example:
    """One measurement: of a field, or of a whole plan, whose rate is then its worst field's."""

    patient: str
    plan: str
    measured_at: datetime
    rates: Mapping[str, float]  # percent passing by criteria label
    planned: tuple[ExampleField, ...]
    delivered: tuple[ExampleField, ...] = ()  # the same fields from the measurement's own logs
    sampling_weight: int = 1  # ten for a cleared plan that was measured only as part of the random tenth

    @cached_property
    def views(self) -> tuple[tuple[ExampleField, ...], tuple[ExampleField, ...]]:
        """The fields as planned and as delivered. A model is asked about both, so it learns from both."""
        return self.planned, self.delivered or self.planned


def rate_table(examples: Sequence[Example], labels: Sequence[str]) -> np.ndarray:
    """(examples, labels), with NaN where a rate was not measured."""
    rows = [[one.rates.get(label) for label in labels] for one in examples]
    return np.array(rows, dtype=float).reshape(len(examples), len(labels))


def planned_fields(examples: Sequence[Example]) -> list[ExampleField]:
    return [one for example in examples for one in example.planned]


def worst_fields(examples: Sequence[Example], rates: np.ndarray) -> np.ndarray:
    """Reduce rates with a row for each of ``planned_fields`` to each example's lowest."""
    return np.minimum.reduceat(rates, np.cumsum([0] + [len(one.planned) for one in examples[:-1]]))


def fingerprint(examples: Sequence[Example]) -> str:
    """A hash of the examples' rates and inputs, which identifies the training data."""
    digest = hashlib.sha256()
    for one in examples:
        digest.update(repr((one.patient, one.plan, one.measured_at, sorted(one.rates.items()))).encode())
        for part in (*one.planned, *one.delivered):
            digest.update(part.stored)
    return digest.hexdigest()
