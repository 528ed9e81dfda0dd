import numpy as np
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.machines.models import LOG_FORMATS, Machine, technique_choices
from apps.plans.models import Beam, Plan

LEAF_STATISTICS = ("rms_mm", "p95_mm", "mean_mm")


class Log(models.Model):
    class Kind(models.TextChoices):
        TREATMENT = "treatment"
        IMAGING = "imaging"

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="logs", db_index=False)
    key = models.CharField(max_length=64, unique=True)  # a hash of its content, without the sidecar
    files = models.JSONField()  # hashes by name
    read_with = models.JSONField()  # the machine's settings then, so that it always reads the same
    format = models.CharField(max_length=20, choices=LOG_FORMATS)
    kind = models.CharField(max_length=10, choices=Kind)
    delivered_at = models.DateTimeField()
    has_own_time = models.BooleanField()  # false when only the file's time is known
    stored_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["machine", "-delivered_at"])]

    def __str__(self) -> str:
        return f"log {self.pk}"


class Verdict(models.TextChoices):
    ACTION = "action", "Action level"
    TOLERANCE = "tolerance", "Out of tolerance"
    NOT_ASSESSED = "not_assessed", "Not assessed"
    CLEAN = "clean", "No findings"


class Link(models.TextChoices):
    LINKED = "linked", "Linked"
    DOUBTFUL = "doubtful", "Doubtful"
    NONE = "none", "No plan"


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
    link = models.CharField(max_length=10, choices=Link)
    settled = models.BooleanField(default=False)  # a person chose the link
    revision = models.PositiveSmallIntegerField(
        default=1
    )  # goes up each time it is analysed with another beam
    cut_short = models.BooleanField(
        default=False
    )  # its file was still growing, and the whole one is stored too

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
    verdict = models.CharField("result", max_length=15, choices=Verdict)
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
    def label(self) -> str:
        return self.name or "unnamed"

    @property
    def tone(self) -> str:
        return self.TONES[self.verdict]


class FieldDetail(models.Model):
    field = models.OneToOneField(Field, models.PROTECT, primary_key=True, related_name="detail")
    summary = models.JSONField()  # FieldAnalysis.summary(): findings, complexity and the other figures
    limits = models.JSONField()  # those in force when it was first analysed
    signature = models.JSONField()
    link_evidence = models.TextField()
    candidates = models.JSONField(default=list)  # [beam id, evidence], best first
    leaf_errors = models.BinaryField()  # see leaves_mm
    model_input = models.BinaryField(null=True)
    not_scorable = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"detail of field {self.pk}"


def leaves_mm(leaf_errors: bytes | memoryview) -> np.ndarray:
    """(LEAF_STATISTICS, bank X1 or X2, pair), layer after layer; NaN where the jaws hid a leaf."""
    return np.frombuffer(leaf_errors, "<f2").astype(float).reshape(len(LEAF_STATISTICS), 2, -1)
