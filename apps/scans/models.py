from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone

from apps.audit.services import digest
from apps.core.db import append_only, frozen
from apps.core.records import RecordField, release_field
from apps.files.models import StoredFile
from apps.jobs.models import Job
from apps.machines.models import Machine
from apps.registry.models import ModelVersion
from ml_engine.formats.scans import model as engine
from ml_engine.profiles import detectors
from ml_engine.profiles.results import Metrics, ProfileMetrics


def between(low: float, high: float) -> list[Any]:
    return [MinValueValidator(low), MaxValueValidator(high)]


def pack(scan: engine.BeamScan) -> bytes:
    """A scan's points as bytes: positions, then readings, as little-endian float64."""
    return np.concatenate([scan.position_mm, scan.signal]).astype("<f8").tobytes()


def unpack(points: bytes | memoryview) -> dict[str, Any]:
    position_mm, signal = np.frombuffer(points, "<f8").reshape(2, -1)
    return {"position_mm": position_mm, "signal": signal}


class Detector(models.Model):
    """The clinic's addition to the built-in catalogue. One with a built-in's name takes its place."""

    KINDS = {engine.CHAMBER: "Ion chamber", engine.DIAMOND: "Diamond", engine.DIODE: "Diode"}

    name = models.CharField(max_length=100)
    kind = models.CharField(max_length=10, choices=KINDS, default=engine.CHAMBER)
    diameter_mm = models.FloatField(
        "cavity diameter (mm)", null=True, blank=True, validators=between(0.1, 100)
    )
    length_mm = models.FloatField("cavity length (mm)", null=True, blank=True, validators=between(0.001, 100))
    sigma_mm = models.FloatField(
        "blur σ (mm)",
        null=True,
        blank=True,
        validators=between(0.5, 3.2),
        help_text="If it was measured against a diamond. Otherwise it follows from the diameter.",
    )
    aliases = models.CharField(
        "names in files", max_length=300, blank=True, help_text="Other names for it, separated by commas."
    )
    resized_at = models.DateTimeField(null=True, editable=False)  # when what decides its blur last changed

    class Meta:
        constraints = [
            models.UniqueConstraint(
                Lower("name"), name="detector_name_any_case", violation_error_message="That name is taken."
            ),
            models.CheckConstraint(
                condition=~models.Q(kind=engine.CHAMBER, diameter_mm=None),
                name="chamber_has_diameter",
                violation_error_message="An ion chamber needs its cavity's diameter.",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("scans:detectors")

    def entry(self) -> detectors.DetectorSpec:
        """This row as an entry of the engine's catalogue."""
        aliases = tuple(filter(None, map(str.strip, self.aliases.split(","))))
        return detectors.DetectorSpec(
            self.name, self.kind, self.diameter_mm, self.length_mm, self.sigma_mm, aliases
        )


class ScanSet(models.Model):
    """Scans that are reviewed, accepted and exported together."""

    class Source(models.TextChoices):
        MEASURED = "measured", "Measured"
        CALCULATED = "calculated", "Calculated by the planning system"

    name = models.CharField(max_length=200)
    machine = models.ForeignKey(Machine, models.PROTECT, null=True, blank=True, related_name="scan_sets")
    source = models.CharField(max_length=10, choices=Source, default=Source.MEASURED)
    day = models.DateField("measured", null=True, blank=True)  # of its earliest dated scan
    reference = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        verbose_name="reference detector's scans",
        help_text="A set with diamond or diode scans of the same beams, to check the correction and to train on.",
    )
    baseline = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        verbose_name="compare with",
        help_text="A baseline set, or the planning system's curves.",
    )
    high_dose_percent = models.FloatField("high-dose tolerance (%)", default=2.0, validators=between(0.1, 10))
    penumbra_mm = models.FloatField("penumbra tolerance (mm)", default=2.0, validators=between(0.1, 5))
    tail_percent = models.FloatField("tail tolerance (%)", default=3.0, validators=between(0.1, 10))
    revision = models.PositiveIntegerField(default=0)  # grows whenever its scans or their corrections change
    accepted_evidence = models.CharField(max_length=64, blank=True)
    job = models.ForeignKey(Job, models.SET_NULL, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField("added", default=timezone.now)
    exported_revision = models.PositiveIntegerField(null=True, editable=False)  # at its latest export

    class Meta:
        ordering = ["-id"]
        verbose_name = "scan set"

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("scans:detail", args=[self.pk])

    @property
    def evidence(self) -> str:
        """The fingerprint that an acceptance signs. It changes with the scans, comparisons and tolerances."""
        sets = [one and (one.pk, one.revision) for one in (self, self.reference, self.baseline)]
        return digest([sets, self.machine_id, self.high_dose_percent, self.penumbra_mm, self.tail_percent])

    @property
    def status(self) -> str:
        if not self.accepted_evidence:
            return "Not accepted"
        return "Accepted" if self.accepted_evidence == self.evidence else "Changed since accepted"

    @property
    def is_changed_since_export(self) -> bool:
        return self.exported_revision not in (None, self.revision)

    @property
    def tone(self) -> str:
        return {"Accepted": "good", "Not accepted": "neutral"}.get(self.status, "warn")


@dataclass(frozen=True)
class Description(engine.Answers):
    """What people have said about a file: the answers that its reader takes, and facts that it leaves out."""

    detector: str | None = None
    overrule_detector: bool = False
    radiation: str | None = None
    energy: float | None = None
    fff: bool | None = None
    field_mm: float | None = None
    field_inline_mm: float | None = None  # if it differs
    depth_mm: float | None = None
    ssd_mm: float | None = None
    wedge_direction: str | None = None
    day: date | None = None

    @property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}


class ScanFile(models.Model):
    scan_set = models.ForeignKey(ScanSet, models.PROTECT, related_name="files")
    stored = models.OneToOneField(StoredFile, models.PROTECT, related_name="+")
    name = models.CharField(max_length=255)
    answers = RecordField(Description, default=Description)
    needs = RecordField(list[str], default=list)  # the answers without which it cannot be read
    withdrawal = models.TextField(blank=True)  # why it was withdrawn, if it is
    # Where today's reader differs from its stored scans. A release that changes a reader makes this null: unchecked.
    differences = RecordField(list[str], null=True, default=list)
    added_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True)
    added_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = [frozen("stored", "name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("scans:detail", args=[self.scan_set_id])


class Move(models.Model):
    """A file taken out of a set, which goes on showing that it was there."""

    file = models.ForeignKey(ScanFile, models.PROTECT, related_name="+")
    source = models.ForeignKey(ScanSet, models.PROTECT, related_name="moves")
    target = models.ForeignKey(ScanSet, models.PROTECT, related_name="+")
    reason = models.TextField()
    moved_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    moved_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"{self.file} was moved to “{self.target}”"


class Scan(models.Model):
    """One curve, as read. New answers about its file make new rows, and this one stops being current."""

    file = models.ForeignKey(ScanFile, models.PROTECT, related_name="scans")
    number = models.PositiveIntegerField()  # its place in the file, from 1
    current = models.BooleanField(default=True)
    facts = RecordField(engine.ScanFacts)
    points = models.BinaryField()
    measured_at = models.DateTimeField("measured", null=True)
    label = models.CharField("scan", max_length=200)
    metrics = RecordField(Metrics, null=True)
    release = release_field()
    message = models.TextField(blank=True)  # why it has no metrics
    correction = models.OneToOneField("Correction", models.PROTECT, null=True, related_name="+")  # the newest
    # What corrected the reading that this one replaced. It is used again, so that a new date changes no curve.
    previous_model = models.ForeignKey(ModelVersion, models.PROTECT, null=True, related_name="+")
    # These two follow from the steps that stand.
    prepared = models.OneToOneField("PreparedCurve", models.PROTECT, null=True, related_name="+")
    joined_into = models.ForeignKey("self", models.PROTECT, null=True, related_name="+")

    class Meta:
        ordering = ["file_id", "number"]
        triggers = [frozen("file", "number", "facts", "points", "metrics")]
        constraints = [
            models.UniqueConstraint(
                "file", "number", condition=models.Q(current=True), name="one_current_scan"
            )
        ]

    def __str__(self) -> str:
        return self.label

    def get_absolute_url(self) -> str:
        return reverse("scans:scan", args=[self.pk])

    @cached_property
    def measured(self) -> engine.BeamScan:
        at = timezone.make_naive(self.measured_at) if self.measured_at else None
        return engine.BeamScan(**vars(self.facts), **unpack(self.points), measured_at=at)

    @cached_property
    def corrected(self) -> engine.BeamScan | None:
        if not self.correction or self.correction.points is None:
            return None
        return replace(self.measured, **unpack(self.correction.points), corrected=str(self.correction.model))

    @property
    def is_corrected(self) -> bool:
        return self.correction is not None and not self.correction.skipped

    @property
    def unprepared(self) -> engine.BeamScan:
        """The corrected curve if there is one, and otherwise the measured one."""
        return self.corrected or self.measured

    @property
    def unprepared_metrics(self) -> Metrics | None:
        return self.correction.metrics if self.correction and self.is_corrected else self.metrics

    @property
    def final(self) -> engine.BeamScan:
        """The curve to export or to fit a beam to: corrected if it could be, and then prepared."""
        if not self.prepared:
            return self.unprepared
        processing = (*self.facts.processing, *self.prepared.done)
        return replace(self.unprepared, **unpack(self.prepared.points), processing=processing)

    @property
    def final_metrics(self) -> Metrics | None:
        return self.prepared.metrics if self.prepared else self.unprepared_metrics

    @property
    def final_message(self) -> str:
        """Why the final curve has no metrics."""
        return self.prepared.message if self.prepared else self.message

    @property
    def judged(self) -> engine.BeamScan:
        """The curve to compare and trend. A prepared profile could hide an offset or a tilt of the beam."""
        return self.final if self.facts.kind == engine.DEPTH_DOSE else self.unprepared

    @property
    def judged_metrics(self) -> Metrics | None:
        return self.final_metrics if self.facts.kind == engine.DEPTH_DOSE else self.unprepared_metrics

    @property
    def unprepared_profile(self) -> ProfileMetrics | None:
        return self.unprepared_metrics if isinstance(self.unprepared_metrics, ProfileMetrics) else None

    @property
    def done(self) -> str:
        """How it was prepared, in words; empty if it was not."""
        return ", ".join(self.prepared.done) if self.prepared else ""


class Correction(models.Model):
    """What a worker made of a scan: the corrected curve, or the reason that it left the scan alone."""

    scan = models.ForeignKey(Scan, models.PROTECT, related_name="corrections")
    model = models.ForeignKey(ModelVersion, models.PROTECT, null=True, related_name="+")
    skipped = models.TextField(blank=True)
    points = models.BinaryField(null=True)
    metrics = RecordField(Metrics, null=True)
    release = release_field()
    reblur_percent = models.FloatField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        triggers = append_only()
        constraints = [
            models.CheckConstraint(
                condition=models.Q(skipped="", points__isnull=False, model__isnull=False)
                | (~models.Q(skipped="") & models.Q(points=None)),
                name="corrected_or_skipped",
            )
        ]

    def __str__(self) -> str:
        return self.skipped or "corrected"


class Preparation(models.Model):
    """What a physicist did to some scans at one time, to get them ready for a beam model."""

    class Kind(models.TextChoices):
        JOIN = "join", "Join"
        SHIFT = "shift", "Shift"
        CENTRE = "centre", "Centre"
        SMOOTH = "smooth", "Smooth"
        SYMMETRISE = "symmetrise", "Symmetrise"

    kind = models.CharField(max_length=10, choices=Kind)
    amount_mm = models.FloatField(null=True)  # of a shift, or the width of a smoothing
    reason = models.TextField(blank=True)
    made_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    made_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = append_only()

    def __str__(self) -> str:
        if self.kind == self.Kind.SHIFT:
            return f"Shift by {self.amount_mm:+g} mm"
        if self.kind == self.Kind.SMOOTH:
            return f"Smooth over {self.amount_mm:g} mm"
        return self.get_kind_display()


class Step(models.Model):
    """A preparation of one scan. It follows that scan when its file is described, moved or put back."""

    preparation = models.ForeignKey(Preparation, models.PROTECT, related_name="steps")
    scan = models.ForeignKey(Scan, models.PROTECT, related_name="steps")
    part = models.ForeignKey(Scan, models.PROTECT, null=True, related_name="+")  # the deeper one of a join
    problem = models.TextField(blank=True)  # why it cannot be done to the scan as that now is
    undone_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    undone_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]
        triggers = [frozen("preparation", "scan", "part")]

    def __str__(self) -> str:
        return str(self.preparation)


class PreparedCurve(models.Model):
    """A scan after its correction and its steps, in the file's axis sense. Earlier ones are kept."""

    scan = models.ForeignKey(Scan, models.PROTECT, related_name="+")
    done = RecordField(list[str])
    points = models.BinaryField()
    metrics = RecordField(Metrics, null=True)
    message = models.TextField(blank=True)  # why it has no metrics
    release = release_field()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        triggers = append_only()

    def __str__(self) -> str:
        return ", ".join(self.done)


class FactorTable(models.Model):
    """One beam's output factors, of one kind. A change makes a new row, and this one stops being current."""

    class Kind(models.TextChoices):
        TOTAL = "total", "Total output factors (Scp)"
        PHANTOM = "phantom", "Phantom scatter factors (Sp)"

    scan_set = models.ForeignKey(ScanSet, models.PROTECT, related_name="factor_tables")
    beam = models.CharField(max_length=30)  # as its scans name it: "6 MV FFF"
    kind = models.CharField(max_length=10, choices=Kind)
    depth_mm = models.FloatField()
    ssd_mm = models.FloatField()
    entries = RecordField(list[tuple[float, float, float]])  # X and Y in mm, and the factor
    stored = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")  # None if typed
    file_name = models.CharField(max_length=255, blank=True)
    current = models.BooleanField(default=True)
    added_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    added_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = [frozen("scan_set", "beam", "kind", "depth_mm", "ssd_mm", "entries", "stored")]
        constraints = [
            models.UniqueConstraint(
                "scan_set", "beam", "kind", condition=models.Q(current=True), name="one_current_factor_table"
            )
        ]

    def __str__(self) -> str:
        return f"{self.get_kind_display()} of {self.beam}"

    def get_absolute_url(self) -> str:
        return reverse("scans:detail", args=[self.scan_set_id], query={"beam": self.beam})

    @property
    def factors(self) -> dict[tuple[float, float], float]:
        """Each factor by its field's X (crossline) and Y (inline) in mm."""
        return {(x_mm, y_mm): factor for x_mm, y_mm, factor in self.entries}
