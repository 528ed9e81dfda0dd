from dataclasses import dataclass

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.audit.models import Signature
from apps.core.db import append_only, frozen
from apps.core.records import RecordField
from apps.jobs.models import Job
from apps.plans.models import Plan
from apps.policy.rules import Rules


class Policy(models.Model):
    """A signed version of what each class of plan needs. The highest number is in force."""

    number = models.PositiveIntegerField(unique=True)
    rules = RecordField(Rules)
    reason = models.TextField()
    signature = models.OneToOneField(Signature, models.PROTECT, related_name="+")
    signed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["number"]
        triggers = append_only()
        verbose_name_plural = "policies"

    def __str__(self) -> str:
        return f"policy {self.number}"

    def get_absolute_url(self) -> str:
        return reverse("policy:version", args=[self.number])


@dataclass(frozen=True)
class Change:
    """Plans that a draft would move in the same way."""

    before: str
    after: str
    count: int
    plan_ids: tuple[int, ...]  # the first few
    loses_a_fault: bool = False  # as a machine test loses its surplus fractions


@dataclass(frozen=True)
class Effect:
    """What signing a draft would do to the worklist."""

    rows_before: int  # on Today
    rows_after: int
    changes: tuple[Change, ...]
    classes: tuple[tuple[str, int], ...]  # each name, with its number of plans
    shared_causes: tuple[tuple[str, int], ...]  # the words of each, with its number of plans
    test_patient_ids: tuple[int, ...]  # rows of Patient


class Draft(models.Model):
    """Rules that someone is about to sign. A job adds their ``effect``, which the signature then covers."""

    rules = RecordField(Rules)
    follows = models.PositiveIntegerField()  # the number of the policy that was in force, or 0
    made_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    made_at = models.DateTimeField(default=timezone.now)
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    effect = RecordField(Effect, null=True)

    class Meta:
        triggers = [frozen("rules", "follows", "made_by", "made_at")]

    def __str__(self) -> str:
        return f"draft of policy {self.follows + 1}"

    def get_absolute_url(self) -> str:
        return reverse("policy:draft", args=[self.pk])


class FirstTreatment(models.Model):
    """A person's word on when a plan is first given to its patient. The latest row counts."""

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="first_treatments")
    day = models.DateField(null=True)  # none withdraws the earlier word
    # The last delivery before that day that the person saw. It and earlier ones were not of the patient.
    sets_aside_until = models.DateTimeField(null=True)
    reason = models.TextField(blank=True)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"first treatment of {self.plan}"
