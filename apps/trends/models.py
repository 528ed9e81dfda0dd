"""Apart from signed months, these tables are derived from stored fields, predictions and doses, and can be rebuilt."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pgtrigger
from django.db import models
from django.db.models.functions import Now
from django.urls import reverse

from apps.audit.models import Signature
from apps.core.records import RecordField
from apps.deliveries.models import Field
from apps.dose_checks.models import DeliveredDose
from apps.machines.models import Machine
from apps.predictions.models import Prediction
from apps.registry.models import ModelVersion
from ml_engine.delivery.faults import leaf_name
from ml_engine.trends.leaves import MOTIONS


class Span(models.TextChoices):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"


class Summary(models.Model):
    """One metric over one day, week or month of the clinic's calendar."""

    span = models.CharField(max_length=5, choices=Span)
    start = models.DateField()
    metric = models.CharField(max_length=20)
    machine = models.ForeignKey(
        Machine, models.PROTECT, related_name="+", db_index=False, db_constraint=False
    )
    technique = models.CharField(max_length=20)
    energy = models.TextField(blank=True)
    # Of a predicted rate, since two models' predictions are never pooled.
    version = models.ForeignKey(
        ModelVersion, models.PROTECT, null=True, related_name="+", db_index=False, db_constraint=False
    )
    count = models.PositiveIntegerField()
    total = models.FloatField()
    low = models.FloatField()
    high = models.FloatField()

    class Meta:
        indexes = [
            models.Index(fields=["span", "metric", "start"]),
            models.Index(fields=["machine", "span", "start"]),
        ]

    def __str__(self) -> str:
        return f"{self.metric} in the {self.span} from {self.start}"


class LeafDay(models.Model):
    """A summary of each leaf's errors over one day, for one kind of motion."""

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="+", db_index=False)
    day = models.DateField()
    motion = models.CharField(max_length=20, choices=MOTIONS)
    pairs = models.PositiveSmallIntegerField()
    errors = models.BinaryField()  # see errors_mm

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["machine", "day", "motion", "pairs"], name="leaf_day_once")
        ]

    def __str__(self) -> str:
        return f"leaves on {self.day}"


def errors_mm(days: list[bytes], pairs: int) -> np.ndarray:
    """``LeafDay.errors`` as (day, 4, bank, pair), each day as ``summarise_day`` gave it."""
    return np.frombuffer(b"".join(days), "<f2").astype(np.float32).reshape(-1, 4, 2, pairs)


class DriftWarning(models.Model):
    """A spell in which a leaf, or a whole bank, stood apart from its own history."""

    class State(models.TextChoices):
        OPEN = "open", "Drifting"
        SERVICED = "serviced", "Ended by an MLC service"
        OVER = "over", "No longer seen"

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="drift_warnings")
    bank = models.PositiveSmallIntegerField()  # 0 is X1
    pair = models.PositiveSmallIntegerField(null=True)  # from 0; none for the whole bank
    pairs = models.PositiveSmallIntegerField()
    first_day = models.DateField()  # the first whose logs, with those before, show the drift
    last_day = models.DateField()  # on which it was seen
    ended_on = models.DateField(null=True)  # none while it is open
    state = models.CharField(max_length=10, choices=State)
    kind = models.CharField(max_length=10)
    motion = models.CharField(max_length=20, choices=MOTIONS)
    change_mm = models.FloatField()
    level_mm = models.FloatField()
    limit_mm = models.FloatField()

    class Meta:
        ordering = ["-first_day", "bank", "pair"]

    def __str__(self) -> str:
        return f"{self.leaf} of {self.machine}"

    def get_absolute_url(self) -> str:
        leaf = "" if self.pair is None else f"leaf={self.bank}-{self.pair}&"
        show = "rms" if self.kind == "rms" else "offset"
        return f"{reverse('trends:leaves', args=[self.machine_id])}?{leaf}show={show}"

    @property
    def leaf(self) -> str:
        return leaf_name(self.bank, self.pair, self.pairs)

    @property
    def what(self) -> str:
        if self.kind == "rms":
            return f"RMS error {self.change_mm:.2f} mm above its baseline"
        way = "open" if self.change_mm > 0 else "closed"
        return f"{abs(self.change_mm):.2f} mm further {way} than its baseline"

    @property
    def tone(self) -> str:
        return "warn" if self.state == self.State.OPEN else "neutral"


@dataclass(frozen=True)
class Section:
    """One of a report's tables."""

    heading: str
    header: list[str]
    rows: list[list[Any]]
    widths: tuple[float, ...] = ()

    @property
    def topic(self) -> str:
        """The part of its heading that does not depend on its rows."""
        return self.heading.partition(":")[0]

    @property
    def lines(self) -> list[list[Any]]:
        """Its rows in a spreadsheet that holds several tables."""
        return [[self.heading], self.header, *self.rows, []]


class SignedMonth(models.Model):
    """A month's tables as their signer saw them."""

    signature = models.OneToOneField(Signature, models.PROTECT, primary_key=True, related_name="+")
    machine = models.ForeignKey(Machine, models.PROTECT, related_name="+")
    month = models.DateField()  # its first day
    # Null for a signature of release 0.1.0, until ``keep_earlier_signed_months`` has run.
    sections = RecordField(list[Section], null=True)

    class Meta:
        triggers = [
            pgtrigger.Protect(
                name="kept",
                operation=pgtrigger.Update | pgtrigger.Delete,
                condition=pgtrigger.Q(old__sections__isnull=False),
            )
        ]

    def __str__(self) -> str:
        return f"{self.month:%Y-%m} of {self.machine}, as signed"


class Stale(models.Model):
    """Deliveries whose summaries are out of date. Rows repeat freely, so that writers never wait for each other."""

    machine_id = models.BigIntegerField()
    first_at = models.DateTimeField()
    last_at = models.DateTimeField()
    noted_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"stale from {self.first_at}"


def mark_stale_sql(fields: str) -> str:
    return (
        "INSERT INTO trends_stale (machine_id, first_at, last_at)"
        f" SELECT machine_id, min(delivered_at), max(delivered_at) FROM {fields}"
        " GROUP BY machine_id, delivered_at::date;"
    )


def _marking_stale(
    name: str, operation: pgtrigger.Operation, fields: str, rows: Literal["old", "new"] = "new"
) -> pgtrigger.Trigger:
    """The database notes each change, so no way of storing, relinking or setting aside a field can forget to."""
    return pgtrigger.Trigger(
        name=name,
        when=pgtrigger.After,
        operation=operation,
        level=pgtrigger.Statement,
        referencing=pgtrigger.Referencing(**{rows: "changed"}),
        func=f"{mark_stale_sql(fields)} RETURN NULL;",
    )


class WatchedField(Field):
    """Carries the triggers that mark summaries as stale when a field changes."""

    class Meta:
        proxy = True
        triggers = [
            _marking_stale("stale_when_stored", pgtrigger.Insert, "changed"),
            _marking_stale("stale_when_changed", pgtrigger.Update, "changed"),
            _marking_stale("stale_when_left", pgtrigger.Update, "changed", "old"),  # for another linac or day
        ]


class WatchedPrediction(Prediction):
    """Carries the trigger that marks summaries as stale when a field is scored."""

    class Meta:
        proxy = True
        triggers = [
            _marking_stale(
                "stale_when_scored",
                pgtrigger.Insert,
                "deliveries_field WHERE id = ANY(ARRAY(SELECT field_id FROM changed))",
            )
        ]


CHANGED_DOSES = "(SELECT machine_id, at AS delivered_at FROM changed) AS doses"


class WatchedDose(DeliveredDose):
    """Carries the triggers that mark summaries as stale when a fraction's dose is calculated or replaced."""

    class Meta:
        proxy = True
        triggers = [
            _marking_stale("stale_when_stored", pgtrigger.Insert, CHANGED_DOSES),
            _marking_stale("stale_when_changed", pgtrigger.Update, CHANGED_DOSES),
            _marking_stale("stale_when_left", pgtrigger.Update, CHANGED_DOSES, "old"),
            _marking_stale("stale_when_deleted", pgtrigger.Delete, CHANGED_DOSES, "old"),
        ]
