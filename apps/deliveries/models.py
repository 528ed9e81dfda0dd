from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only
from apps.core.records import RecordField, as_stored, release_field
from apps.deliveries.parts import Parts, Slot, slot_of
from apps.machines.models import LOG_FORMATS, Machine, technique_choices
from apps.plans.models import Beam, Plan
from ml_engine.delivery.faults import Fault, faults
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.matching import FieldSignature
from ml_engine.delivery.results import FieldSummary
from ml_engine.identifiers import name_key

LEAF_STATISTICS = ("rms_mm", "p95_mm", "mean_mm")


@dataclass(frozen=True)
class ReadSettings:
    """What a Dynalog does not say about its linac."""

    mlc: str | None
    leaf_scale: float

    @classmethod
    def of(cls, machine: Machine) -> "ReadSettings":
        return cls(machine.mlc or None, machine.dynalog_leaf_scale)


class Log(models.Model):
    class Kind(models.TextChoices):
        TREATMENT = "treatment"
        IMAGING = "imaging"

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="logs", db_index=False)
    key = models.CharField(max_length=64, unique=True)  # a hash of its content, without the sidecar
    files = RecordField(dict[str, str])  # hashes by name
    read_with = RecordField(ReadSettings)  # the machine's settings then, so that it always reads the same
    format = models.CharField(max_length=20, choices=LOG_FORMATS)
    kind = models.CharField(max_length=10, choices=Kind)
    delivered_at = models.DateTimeField()
    has_own_time = models.BooleanField()  # false when only the file's time is known
    serial = models.TextField(blank=True)  # the linac's, where the log states it
    stored_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [
            models.Index(fields=["machine", "-delivered_at"]),
            models.Index(fields=["stored_at"], name="log_with_serial", condition=~models.Q(serial="")),
        ]

    def __str__(self) -> str:
        return f"log {self.pk}"

    @property
    def states_another_serial(self) -> bool:
        return bool(self.serial and self.machine.serial) and name_key(self.serial) != name_key(
            self.machine.serial
        )


class FieldVerdict(models.TextChoices):
    ACTION = "action", "Action level"
    TOLERANCE = "tolerance", "Out of tolerance"
    NOT_ASSESSED = "not_assessed", "Not assessed"
    CLEAN = "clean", "No findings"


class Link(models.TextChoices):
    LINKED = "linked", "Linked"
    DOUBTFUL = "doubtful", "Doubtful"
    NONE = "none", "No plan"


class Shape(models.Model):
    """One of the distinct geometries among a stand-in's fields, which has no beams to tell them apart."""

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="shapes")
    name = models.TextField(blank=True)  # its fields'
    signature = RecordField(FieldSignature)  # of its first whole field, or of a part until there is one
    is_whole = models.BooleanField()
    first_stored_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"shape {self.pk}"


class Field(models.Model):
    """One delivery of one beam. It is narrow, for lists and trends over millions; the rest is its detail."""

    TONES = {"action": "bad", "tolerance": "warn", "not_assessed": "unknown", "clean": "good"}

    log = models.ForeignKey(Log, models.PROTECT, related_name="fields", db_index=False)
    index = models.PositiveSmallIntegerField()  # within the log
    machine = models.ForeignKey(Machine, models.PROTECT, related_name="+", db_index=False)
    delivered_at = models.DateTimeField("delivered")
    name = models.TextField("field", blank=True)
    plan = models.ForeignKey(
        Plan, models.PROTECT, related_name="fields", db_index=False
    )  # a stand-in until linked
    beam = models.ForeignKey(Beam, models.PROTECT, null=True, related_name="fields")
    shape = models.ForeignKey(Shape, models.PROTECT, null=True, related_name="+", db_index=False)  # or a beam
    link = models.CharField(max_length=10, choices=Link)
    settled = models.BooleanField(default=False)  # a person chose the link
    revision = models.PositiveSmallIntegerField(default=1)  # goes up when analysing it again changes it
    cut_short = models.BooleanField(default=False)  # its file was still growing; the whole is stored too
    fraction = models.ForeignKey("Fraction", models.SET_NULL, null=True, related_name="fields")
    is_repeat = models.BooleanField(default=False)  # its beam had been given whole in the same visit
    # The codes of findings that its verdict leaves out, because the rest of the beam or sequence was given.
    made_up = ArrayField(models.TextField(), default=list)

    technique = models.CharField(max_length=20, choices=technique_choices)
    energy = models.TextField(blank=True)
    planned_mu = models.FloatField("planned MU", null=True)
    delivered_mu = models.FloatField("MU", null=True)
    whole = models.BooleanField()  # neither interrupted nor resumed
    resumed = models.BooleanField()
    mu_error_percent = models.FloatField("MU error (%)", null=True)
    log_gamma = models.FloatField("log gamma (%)", null=True)
    leaf_rms_mm = models.FloatField("leaf RMS (mm)", null=True)  # the worst leaf
    leaf_p95_mm = models.FloatField("leaf 95th (mm)", null=True)
    holds = models.PositiveIntegerField()
    mcs = models.FloatField("MCS", null=True)
    verdict = models.CharField("result", max_length=15, choices=FieldVerdict)
    reason = models.TextField(blank=True)  # its first finding, or why it was not assessed

    class Meta:
        ordering = ["-delivered_at", "-id"]
        constraints = [
            models.UniqueConstraint(fields=["log", "index"], name="field_stored_once"),
            models.CheckConstraint(
                condition=models.Q(link="linked", beam__isnull=False)
                | (~models.Q(link="linked") & models.Q(beam=None)),
                name="linked_means_beam",
            ),
        ]
        indexes = [
            models.Index(fields=["-delivered_at", "-id"]),
            models.Index(fields=["machine", "-delivered_at"]),
            models.Index(fields=["technique", "-delivered_at"]),
            models.Index(fields=["plan", "-delivered_at"]),
            models.Index(
                fields=["verdict", "-delivered_at"],
                name="field_not_clean",
                condition=~models.Q(verdict="clean"),
            ),
            models.Index(
                fields=["link", "-delivered_at"], name="field_not_linked", condition=~models.Q(link="linked")
            ),
        ]

    def __str__(self) -> str:
        return f"field {self.label}"

    def get_absolute_url(self) -> str:
        return reverse("review:field", args=[self.pk])

    @property
    def place_in_time(self) -> tuple[datetime, int, int]:
        return self.delivered_at, self.index, self.pk

    @property
    def label(self) -> str:
        return self.name or "unnamed"

    @property
    def tone(self) -> str:
        return self.TONES[self.verdict]


class Fraction(models.Model):
    """The fields that gave a plan's beams once. It is sorted again as logs arrive, and keeps its row."""

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="delivered_fractions", db_index=False)
    number = models.PositiveIntegerField()  # from 1, in time order
    started_at = models.DateTimeField()
    missing_beams = ArrayField(models.BigIntegerField(), default=list)  # ids
    is_surplus = models.BooleanField()  # it gives a beam whose whole course had been given
    is_regular = models.BooleanField()  # every beam once, whole and within the course

    class Meta:
        ordering = ["plan_id", "number"]
        indexes = [models.Index(fields=["plan", "number"])]

    def __str__(self) -> str:
        return f"fraction {self.number}"

    @cached_property
    def beams(self) -> dict[Slot, Parts]:
        """In the order in which they began."""
        found: dict[Slot, Parts] = {}
        for field in sorted(self.fields.all(), key=lambda field: field.place_in_time):
            found.setdefault(slot_of(field), Parts([])).fields.append(field)
        return found

    @property
    def first(self) -> Field:
        return next(iter(self.beams.values())).fields[0]


class FieldDetail(models.Model):
    field = models.OneToOneField(Field, models.PROTECT, primary_key=True, related_name="detail")
    summary = RecordField(FieldSummary)
    limits = RecordField(Limits)  # those in force when it was first analysed
    signature = RecordField(FieldSignature)
    link_evidence = models.TextField()
    leaf_errors = models.BinaryField()  # see leaves_mm
    model_input = models.BinaryField(null=True)
    not_scorable = models.TextField(blank=True)
    release = release_field()

    def __str__(self) -> str:
        return f"detail of field {self.pk}"

    @cached_property
    def faults(self) -> list[Fault]:
        """The parts of the linac that its findings point to, worst first."""
        return faults(self.summary, leaves_mm(self.leaf_errors), self.limits) if self.summary.findings else []

    @property
    def pairs(self) -> int:
        """Of leaves, in all layers."""
        return leaves_mm(self.leaf_errors).shape[-1]

    @property
    def limits_applied(self) -> dict[str, float]:
        """By name. ``limits`` also gives the defaults of checks that came after this analysis."""
        return FieldDetail.objects.values_list(as_stored("limits"), flat=True).get(pk=self.pk)


class Candidate(models.Model):
    """A beam that a field may have delivered, best first. They outlast settling, so a slip can be put right."""

    field = models.ForeignKey(Field, models.PROTECT, related_name="candidates")
    beam = models.ForeignKey(Beam, models.PROTECT, related_name="+")
    evidence = models.TextField()
    fit = models.CharField(max_length=10)  # a matching.Fit

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"candidate {self.pk}"


class Footprint(models.Model):
    """Where a beam's leaves, jaws and angles go, indexed so that a log which names nobody finds it at once."""

    beam = models.OneToOneField(Beam, models.CASCADE, primary_key=True, related_name="footprint")
    cells = ArrayField(models.IntegerField())  # see ml_engine.delivery.footprint

    class Meta:
        indexes = [GinIndex(fields=["cells"], name="footprint_cells", fastupdate=False)]

    def __str__(self) -> str:
        return f"footprint of beam {self.pk}"


class Probe(models.Model):
    """Cells that a beam's footprint must hold for it to be an unnamed shape. One of a shape's probes is enough."""

    shape = models.ForeignKey(Shape, models.CASCADE, related_name="probes")
    is_whole = models.BooleanField()  # as the shape was, since its signature changes once it is whole
    first_cell = models.IntegerField(db_index=True)
    cells = ArrayField(models.IntegerField())

    def __str__(self) -> str:
        return f"probe {self.pk}"


class PlanCopy(models.Model):
    """An RT Plan's beams in a form that is quick to load; see ``plan_copies``. Another release makes its own."""

    original = models.OneToOneField("files.StoredFile", models.CASCADE, primary_key=True, related_name="+")
    release = models.CharField(max_length=20)
    beams = models.BinaryField()

    def __str__(self) -> str:
        return f"copy of plan file {self.pk}"


class Move(models.Model):
    """A field that a stand-in gathered went on to another plan, which the stand-in's bad news then reaches."""

    field = models.ForeignKey(Field, models.PROTECT, related_name="moves", db_index=False)
    stand_in = models.ForeignKey(Plan, models.PROTECT, related_name="moves_out")
    plan = models.ForeignKey(Plan, models.PROTECT, related_name="moves_in")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["field", "stand_in", "plan"], name="move_noted_once")]

    def __str__(self) -> str:
        return f"move {self.pk}"


class Removal(models.Model):
    """A fault that left a plan on a person's word, and not on new evidence. The plan still answers for it."""

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="+")
    field = models.ForeignKey(Field, models.PROTECT, related_name="+")
    fault = models.TextField()
    is_action = models.BooleanField()
    by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    reason = models.TextField()
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        triggers = append_only()

    def __str__(self) -> str:
        return f"removal {self.pk}"


def leaves_mm(leaf_errors: bytes | memoryview) -> np.ndarray:
    """(LEAF_STATISTICS, bank X1 or X2, pair), layer after layer; NaN where the jaws hid a leaf."""
    values_mm = np.frombuffer(leaf_errors, "<f2").astype(float)
    return values_mm.reshape(len(LEAF_STATISTICS), 2, values_mm.size // (2 * len(LEAF_STATISTICS)))
