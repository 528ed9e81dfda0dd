from dataclasses import dataclass, replace
from datetime import date

import pgtrigger
from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.audit.models import Signature
from apps.core.db import append_only, frozen
from apps.core.records import RecordField, release_field
from apps.files.models import StoredFile
from apps.machine_qa.kinds import Series, kind_choices
from apps.machines.models import Machine
from ml_engine.machine_tests.results import TESTS, Angles, Measured, PerformanceCheck, SortedImage

CONTENTS: dict[str, str] = {
    **{str(key): label for key, label in TESTS.items()},
    "open_field": "Open field of a VMAT test",
    "unclear": "Not clear",
}


@dataclass(frozen=True)
class Item:
    """One line of a linac's schedule. A limit that it does not give is the default."""

    kind: str
    energy: str = ""
    interval: str = ""  # empty for a test that has a baseline or a limit, but is never due
    baseline: float | None = None
    limit: float | None = None
    segment_limit: float | None = None  # of a VMAT test, whose ``limit`` is for the segments' mean
    scheduled_on: date | None = None  # since when it has had an interval

    @property
    def series(self) -> Series:
        return Series(self.kind, self.energy)

    @property
    def words(self) -> str:
        unit = self.series.about.unit
        said = [self.interval or "not scheduled"]
        said += [] if self.baseline is None else [f"baseline {self.baseline:g}"]
        said += [] if self.limit is None else [f"limit {self.limit:g} {unit}"]
        said += [] if self.segment_limit is None else [f"each segment {self.segment_limit:g} {unit}"]
        return ", ".join(said).replace(" %", "%")


class Schedule(models.Model):
    """A linac's tests, with their intervals, baselines and limits. The newest row is the one in force."""

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="test_schedules")
    items = RecordField(list[Item])
    applies_from = models.DateTimeField()  # its baselines and limits are for tests done from then on
    reason = models.TextField()
    signature = models.OneToOneField(Signature, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["id"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"test schedule of {self.machine}"

    def item(self, series: Series) -> Item:
        return next((one for one in self.items if one.series == series), Item(*series))


class Sheet(models.Model):
    """An imported sheet of readings."""

    name = models.TextField()
    original = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    is_undone = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"import {self.pk} of readings"

    def get_absolute_url(self) -> str:
        return f"{reverse('machine_qa:results')}?sheet={self.pk}"


class Image(models.Model):
    """A portal image that is, or may be, of a machine test."""

    class State(models.TextChoices):
        NEW = "new", "Being analysed"
        HELD = "held", "Needs a person"
        WAITING = "waiting", "Waiting for an image"
        ANALYSED = "analysed"
        SPARE = "spare", "Not needed"
        DISMISSED = "dismissed"

    UNSETTLED = (State.HELD, State.WAITING)
    TONES = {"new": "info", "held": "warn", "waiting": "warn"}

    original = models.OneToOneField(StoredFile, models.PROTECT, related_name="+")
    key = models.CharField(max_length=64, unique=True)  # the same for an image that was exported again
    fingerprint = models.CharField(max_length=64, db_index=True)  # the same for the same pixels
    as_sorted = RecordField(SortedImage)
    imager = models.TextField(blank=True, db_index=True)  # how its header names the linac, if it does
    plan_uid = models.TextField(blank=True, db_index=True)
    received_at = models.DateTimeField("received", default=timezone.now)
    # These four start as the file has them, and a person may put them right.
    machine = models.ForeignKey(Machine, models.PROTECT, null=True, related_name="+", db_index=False)
    content = models.CharField("shows", max_length=30, choices=CONTENTS)
    taken_at = models.DateTimeField("taken", null=True)
    angles = RecordField(Angles)
    named_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    state = models.CharField(max_length=10, choices=State)
    problem = models.TextField(blank=True)  # why it is in that state

    class Meta:
        ordering = ["-id"]
        triggers = [frozen("original", "key", "as_sorted")]
        indexes = [models.Index(fields=["machine", "taken_at"]), models.Index(fields=["state", "-id"])]

    def __str__(self) -> str:
        return f"test image {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("machine_qa:image", args=[self.pk])

    @property
    def tone(self) -> str:
        return self.TONES.get(self.state, "neutral")

    @property
    def patient_identifier(self) -> str:
        return self.as_sorted.header.patient_identifier

    @property
    def is_retimed(self) -> bool:
        """Whether a person gave it its time. Ask in the clinic's time zone."""
        stated = self.as_sorted.header.taken_at
        return not (
            self.taken_at and stated.startswith(f"{timezone.localtime(self.taken_at):%Y-%m-%dT%H:%M}")
        )

    @property
    def as_named(self) -> SortedImage:
        """As the engine groups it, with what a person has put right."""
        taken_at = self.taken_at.isoformat() if self.taken_at else ""
        header = replace(self.as_sorted.header, taken_at=taken_at, angles=self.angles)
        return replace(self.as_sorted, content=self.content, header=header)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Figure:
    """One number of a result, with the limit that it was held to."""

    label: str
    value: float
    unit: str
    limit: float | None = None

    @property
    def text(self) -> str:
        return with_unit(f"{self.value:z.2f}", self.unit)

    @property
    def is_beyond(self) -> bool:
        return self.limit is not None and abs(self.value) > self.limit

    @property
    def limit_text(self) -> str:
        return "" if self.limit is None else with_unit(f"{self.limit:g}", self.unit)


def with_unit(number: str, unit: str) -> str:
    return f"{number}{unit}" if unit in ("%", "°") else f"{number} {unit}".strip()


class Verdict(models.TextChoices):
    PASSED = "passed"
    FAILED = "failed"
    NOT_ASSESSED = "not_assessed", "Not assessed"


class Result(models.Model):
    """One machine test, as it was judged. A correction is a new row, and the old one stays."""

    class Source(models.TextChoices):
        IMAGES = "images", "Portal images"
        MPC = "mpc", "Machine Performance Check"
        TYPED = "typed", "Typed in"
        SHEET = "sheet", "Imported from a sheet"
        API = "api", "Sent to the API"

    class State(models.TextChoices):
        CURRENT = "current", "Counts"
        CORRECTED = "corrected", "Replaced"
        WITHDRAWN = "withdrawn"

    TONES = {"passed": "good", "failed": "bad", "not_assessed": "unknown"}

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="test_results", db_index=False)
    kind = models.CharField("test", max_length=30, choices=kind_choices)
    energy = models.CharField(max_length=16, blank=True)
    setup = models.TextField(blank=True)  # of a fence, such as "gantry 90°"; of a VMAT test, its energy
    taken_at = models.DateTimeField("done")
    has_time = models.BooleanField(default=True)  # False where a sheet gave only the day
    source = models.CharField(max_length=10, choices=Source)
    key = models.CharField(max_length=64, db_index=True)  # the same for the same reading, file or images
    verdict = models.CharField(max_length=20, choices=Verdict)
    summary = models.TextField()  # it holds none of people's words, so it can be mailed
    figures = RecordField(list[Figure])  # the first is the one that lists and trends show
    reading = models.FloatField(null=True)
    baseline = models.FloatField(null=True)
    device = models.TextField(blank=True)
    comment = models.TextField(blank=True)
    measured = RecordField(Measured, null=True)
    failed_pairs = RecordField(list[int], default=list)
    performance_check = RecordField(PerformanceCheck, null=True)
    images = models.ManyToManyField(Image, related_name="results")
    picture = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+", db_index=False)
    original = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+", db_index=False)
    sheet = models.ForeignKey(Sheet, models.PROTECT, null=True, related_name="results")
    first = models.ForeignKey("self", models.PROTECT, null=True, related_name="+")  # of its versions
    recorded_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    recorded_at = models.DateTimeField(default=timezone.now)
    release = release_field()
    # These two follow from its entries.
    state = models.CharField(max_length=10, choices=State, default=State.CURRENT)
    is_signed = models.BooleanField("signed", default=False)

    class Meta:
        ordering = ["-taken_at", "-id"]
        triggers = [
            # Not its time, which moves when the clinic's time zone is corrected.
            frozen(
                *("machine", "kind", "energy", "setup", "source", "verdict", "summary", "figures", "reading"),
                *("baseline", "device", "comment", "measured", "performance_check", "picture", "first"),
            ),
            pgtrigger.Protect(name="kept", operation=pgtrigger.Delete),
        ]
        indexes = [
            models.Index(fields=["machine", "kind", "energy", "-taken_at"]),
            models.Index(fields=["-taken_at", "-id"]),
            models.Index(
                fields=["verdict", "machine"],
                name="test_result_unsigned",
                condition=models.Q(state="current", is_signed=False),
            ),
        ]

    def __str__(self) -> str:
        return f"machine test {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("machine_qa:result", args=[self.pk])

    @property
    def series(self) -> Series:
        return Series(self.kind, self.energy)

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [str(self.series), self.setup]))

    @property
    def first_pk(self) -> int:
        """The same for all its versions."""
        return self.first_id or self.pk

    @property
    def counts(self) -> bool:
        return self.state == self.State.CURRENT

    @property
    def is_failed(self) -> bool:
        return self.verdict == Verdict.FAILED

    @property
    def status(self) -> str:
        return self.get_verdict_display() if self.counts else self.get_state_display()

    @property
    def tone(self) -> str:
        return self.TONES[self.verdict] if self.counts else "neutral"

    @property
    def figure(self) -> Figure | None:
        return next(iter(self.figures), None)

    @property
    def when(self) -> str:
        return f"{timezone.localtime(self.taken_at):{'%Y-%m-%d %H:%M' if self.has_time else '%Y-%m-%d'}}"


class Entry(models.Model):
    """Something that was done about a result."""

    class Kind(models.TextChoices):
        SIGNED = "signed"
        UNSIGNED = "unsigned", "Signature withdrawn"
        CORRECTED = "corrected", "Replaced"
        WITHDRAWN = "withdrawn"

    result = models.ForeignKey(Result, models.PROTECT, related_name="entries")
    kind = models.CharField(max_length=10, choices=Kind)
    text = models.TextField(blank=True)
    by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    signature = models.ForeignKey(Signature, models.PROTECT, null=True, related_name="+")

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "entries"
        triggers = append_only()
        constraints = [
            models.CheckConstraint(condition=~models.Q(kind="signed", signature=None), name="test_is_signed")
        ]

    def __str__(self) -> str:
        return f"entry {self.pk} of {self.result}"


class KnownHold(models.Model):
    """A linac's hold, as the worklist last heard of it. Clearance itself never reads this: see ``holds``."""

    machine = models.OneToOneField(Machine, models.PROTECT, primary_key=True, related_name="+")
    words = models.TextField()

    def __str__(self) -> str:
        return self.words
