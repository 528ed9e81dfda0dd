"""Measured results with the fields they were measured on: what a model learns from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from ml_engine.gpr.inputs import FieldInput

FieldMetrics = Mapping[str, float | None]


@dataclass(frozen=True, eq=False)
class ExampleField:
    stored: bytes  # of a FieldInput; unpacked it is some fifty times the size
    metrics: FieldMetrics
    machine: str = ""
    technique: str = ""
    energy: str = ""

    def input(self) -> FieldInput:
        return FieldInput.from_bytes(self.stored)

    @property
    def features(self) -> FieldMetrics:
        """The metrics, and a flag for each of machine, technique and energy."""
        flags = (f"machine={self.machine}", f"technique={self.technique}", f"energy={self.energy}")
        return {**self.metrics, **dict.fromkeys(flags, 1.0)}


@dataclass(frozen=True, eq=False)
class Example:
    """One measurement: of a field, or of a whole plan, whose rate is then its worst field's."""

    patient: str
    plan: str
    measured_at: datetime
    rates: Mapping[str, float]  # percent passing by criteria label
    planned: tuple[ExampleField, ...]
    delivered: tuple[ExampleField, ...] = ()  # the same fields from the measurement's own logs
    sampling_weight: int = (
        1  # plans; ten for one that was cleared, and measured only as part of the random tenth
    )

    @cached_property
    def views(self) -> tuple[tuple[ExampleField, ...], tuple[ExampleField, ...]]:
        """A model is asked about a field before and after delivery, so it learns from both."""
        return self.planned, self.delivered or self.planned


def rate_table(examples: Sequence[Example], labels: Sequence[str]) -> np.ndarray:
    """(examples, labels), with NaN where a rate was not measured."""
    rows = [[one.rates.get(label) for label in labels] for one in examples]
    return np.array(rows, dtype=float).reshape(len(examples), len(labels))


def planned_fields(examples: Sequence[Example]) -> list[ExampleField]:
    return [one for example in examples for one in example.planned]


def worst_fields(examples: Sequence[Example], rates: np.ndarray) -> np.ndarray:
    """From a row for each of ``planned_fields`` to a row for each example."""
    return np.minimum.reduceat(rates, np.cumsum([0] + [len(one.planned) for one in examples[:-1]]))


def fingerprint(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for one in examples:
        digest.update(repr((one.patient, one.plan, one.measured_at, sorted(one.rates.items()))).encode())
        for part in (*one.planned, *one.delivered):
            digest.update(part.stored)
    return digest.hexdigest()
