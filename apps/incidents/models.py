from functools import cached_property

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.audit.models import Signature
from apps.core.db import append_only, frozen
from apps.deliveries.models import Field
from apps.machines.models import Machine


class State(models.TextChoices):
    OPEN = "open", "Open"
    REOPENED = "reopened", "Reopened"
    RETURNED = "returned", "Returned to use"
    MISTAKEN = "mistaken", "A mistake"
    LAPSED = "lapsed", "Nothing shows it"


OPEN_STATES = (State.OPEN, State.REOPENED)
OF_TESTS = "test:"  # begins the part of an incident that machine tests open, such as "test:output:6X"


class Incident(models.Model):
    """One spell in which one part of a linac was at fault. ``services`` works the row out from what points to it."""

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="incidents")
    part = models.TextField()  # a faults.Part's key, or see OF_TESTS
    name = models.TextField()  # the vendor's, such as "Leaf A31"
    state = models.CharField(max_length=10, choices=State, default=State.OPEN)
    error = models.TextField()  # of its worst sighting
    is_action = models.BooleanField(default=False)
    patient_count = models.PositiveIntegerField(default=0)  # see selectors.count_patients
    field_count = models.PositiveIntegerField(default=0)
    began_at = models.DateTimeField("first seen")
    last_seen_at = models.DateTimeField("last seen")
    # What was delivered up to this moment belongs to it, and what came later to the part's next incident.
    ended_at = models.DateTimeField("ended", null=True)
    opened_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-id"]
        triggers = [frozen("machine", "part")]
        constraints = [
            models.UniqueConstraint(
                fields=["machine", "part"], condition=models.Q(ended_at=None), name="one_running_per_part"
            )
        ]
        indexes = [models.Index(fields=["state"])]

    def __str__(self) -> str:
        return f"incident {self.pk} on {self.machine}"

    def get_absolute_url(self) -> str:
        return reverse("incidents:detail", args=[self.pk])

    @property
    def title(self) -> str:
        """It holds none of people's words, which could name a patient."""
        return f"{self.name}, {self.error}"

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES

    @property
    def is_of_tests(self) -> bool:
        return self.part.startswith(OF_TESTS)

    @property
    def tone(self) -> str:
        if self.is_open:
            return "bad" if self.is_action else "warn"
        return "good" if self.state == State.RETURNED else "neutral"

    @property
    def next_step(self) -> str:
        if self.is_open and self.is_of_tests:
            if self.sightings.filter(is_void=False, passed_test=None).exists():
                return "Pass the test again, then sign its return to use"
            return "It has passed since: sign its return to use"
        if self.state == State.REOPENED:
            return "Read what is new, then sign again"
        return "Put it right, then sign its return to use" if self.is_open else ""

    @property
    def why_not_cleared(self) -> str:
        return f"No model clears a plan on {self.machine} while its incident is open: {self.title}."


class Sighting(models.Model):
    """One piece of evidence of an incident's fault."""

    class Source(models.TextChoices):
        LOG = "log", "Delivery log"
        DRIFT = "drift", "Leaf trend"
        REPORT = "report", "Report"
        TEST = "test", "Machine test"

    incident = models.ForeignKey(Incident, models.PROTECT, related_name="sightings")
    source = models.CharField(max_length=10, choices=Source)
    field = models.ForeignKey(Field, models.PROTECT, null=True, related_name="sightings")  # of a log
    page = models.TextField(blank=True)  # where any other source shows it
    seen_at = models.DateTimeField()
    error = models.TextField()  # such as "2 mm too open"
    size = models.FloatField(default=0)  # to tell the worst, where the source measures it
    is_action = models.BooleanField(default=False)
    is_void = models.BooleanField(default=False)  # its log no longer shows it, or its report was withdrawn
    # Of a machine test. These ids are of a result's first version, so that a correction keeps them.
    failed_test = models.BigIntegerField(null=True)
    passed_test = models.BigIntegerField(null=True)  # the later pass that answers it
    answer = models.TextField(
        blank=True, default="", db_default=""
    )  # that pass, or what one must be, in words

    class Meta:
        ordering = ["seen_at", "id"]
        constraints = [models.UniqueConstraint(fields=["incident", "field"], name="field_sighted_once")]

    def __str__(self) -> str:
        return f"sighting {self.pk}"

    @property
    def key(self) -> str:
        """What a signature must have covered. It is stored, so its spelling never changes."""
        key = f"sighting:{self.pk}:action" if self.is_action else f"sighting:{self.pk}"
        return f"{key}:passed:{self.passed_test}" if self.passed_test else key

    @property
    def awaits_a_pass(self) -> bool:
        return bool(self.failed_test and not self.passed_test)


class Entry(models.Model):
    """Something that a person did about an incident. A mistaken one is withdrawn by a later entry."""

    class Kind(models.TextChoices):
        REPORT = "report", "Reported"
        NOTE = "note", "Note"
        RETURN = "return", "Returned to use"
        MISTAKE = "mistake", "Closed as a mistake"
        WITHDRAWAL = "withdrawal", "Withdrawn"

    incident = models.ForeignKey(Incident, models.PROTECT, related_name="entries")
    kind = models.CharField(max_length=10, choices=Kind)
    text = models.TextField()
    by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    sighting = models.OneToOneField(Sighting, models.PROTECT, null=True, related_name="report")
    signature = models.OneToOneField(Signature, models.PROTECT, null=True, related_name="+")
    covers = ArrayField(models.TextField(), default=list)  # the keys of the sightings that its signer saw
    services = ArrayField(models.TextField(), default=list)  # and of the services
    withdraws = models.OneToOneField("self", models.PROTECT, null=True, related_name="withdrawal")

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "entries"
        triggers = append_only()
        constraints = [
            models.CheckConstraint(
                condition=~models.Q(kind__in=["return", "mistake"], signature=None), name="closing_is_signed"
            )
        ]

    def __str__(self) -> str:
        return f"entry {self.pk} of {self.incident}"

    def covered(self, sighting: Sighting) -> bool:
        """Whether its signer saw the sighting, as grave as it is now or graver."""
        return not self._covered_keys.isdisjoint([sighting.key, f"{sighting.key}:action"])

    @cached_property
    def _covered_keys(self) -> set[str]:
        return set(self.covers)


CLOSING = (Entry.Kind.RETURN, Entry.Kind.MISTAKE)
