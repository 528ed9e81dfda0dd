from django.conf import settings
from django.db import models
from django.utils import timezone

from apps.audit.models import Signature
from apps.core.db import append_only
from apps.core.records import RecordField
from apps.plans.models import Plan


class Status(models.IntegerChoices):
    """In the worklist's order. The numbers are stored."""

    FAILED_MEASUREMENT = 10, "Failed measurement"
    DELIVERY_FAULT = 20, "Delivery fault"
    PREDICTED_FAIL = 30, "Predicted to fail"
    MEASURE = 40, "To measure"
    NOT_ASSESSED = 50, "Not assessed"
    SIGNATURE_DUE = 60, "Signature due"
    ACCEPTED = 100, "Accepted"
    REPLAN = 110, "Sent for replanning"

    @property
    def tone(self) -> str:
        return {10: "bad", 20: "bad", 30: "warn", 50: "unknown", 100: "good", 110: "neutral"}.get(
            self, "info"
        )


class Review(models.Model):
    """Where a plan stands. It is worked out from the evidence and the steps, and kept for the lists."""

    plan = models.OneToOneField(Plan, models.PROTECT, primary_key=True, related_name="review")
    status = models.PositiveSmallIntegerField(choices=Status)
    urgency = models.FloatField(default=0)  # within a status, the lowest goes first
    reason = models.TextField()
    worst_field = models.TextField(blank=True)
    predicted_percent = models.FloatField(null=True)  # the worst field's
    predicted_note = models.TextField(blank=True)  # its criteria, and "simulated" if its model is
    is_clean = models.BooleanField(default=False)  # nothing but a signature is wanting
    assignee = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    since = models.DateTimeField(default=timezone.now)  # it has had this status

    class Meta:
        ordering = ["status", "urgency", "-since", "-plan_id"]
        indexes = [models.Index(fields=["status", "urgency", "-since", "-plan"])]

    def __str__(self) -> str:
        return f"review of {self.plan}"

    def get_absolute_url(self) -> str:
        return self.plan.get_absolute_url()

    @property
    def tone(self) -> str:
        return Status(self.status).tone


class Kind(models.TextChoices):
    ASSIGN = "assign", "Assigned"
    COMMENT = "comment", "Comment"
    ORDER = "order", "Measurement ordered"
    WITHDRAW = "withdraw", "Order withdrawn"
    ACCEPT = "accept", "Accepted"
    ACCEPT_WITH_REASON = "accept_with_reason", "Accepted with a reason"
    COUNTERSIGN = "countersign", "Countersigned as second physicist"
    REMEASURE = "remeasure", "To be remeasured"
    REPLAN = "replan", "Sent for replanning"


ACCEPTING = (Kind.ACCEPT, Kind.ACCEPT_WITH_REASON, Kind.COUNTERSIGN)
SIGNED = (*ACCEPTING, Kind.REMEASURE, Kind.REPLAN)
CLOSING = (*ACCEPTING, Kind.REPLAN)
ORDERING = (Kind.ORDER, Kind.REMEASURE)


class Step(models.Model):
    """Something a person did about a plan. It is never changed: new evidence reopens, and the step stays."""

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="steps")
    kind = models.CharField(max_length=20, choices=Kind)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    text = models.TextField(blank=True)
    assignee = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    signature = models.OneToOneField(Signature, models.PROTECT, null=True)
    covers = RecordField(list[str], default=list)  # the keys of the points that were on the page
    needs_second = models.BooleanField(default=False)

    class Meta:
        ordering = ["id"]
        triggers = append_only()
        constraints = [
            models.CheckConstraint(
                condition=~models.Q(kind__in=SIGNED, signature=None), name="decision_is_signed"
            ),
            models.CheckConstraint(
                condition=~models.Q(kind__in=[Kind.ACCEPT_WITH_REASON, Kind.REMEASURE, Kind.REPLAN], text=""),
                name="decision_has_reason",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.get_kind_display()}: {self.plan}"

    def covered(self, kind: str) -> set[str]:
        """The keys of one kind that it covers. A key is its kind, then colons and ids."""
        return {key for key in self.covers if key.partition(":")[0] == kind}
