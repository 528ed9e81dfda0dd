from datetime import date

from django.conf import settings
from django.db import models
from django.utils import timezone

from apps.audit.models import Signature
from apps.core.db import append_only
from apps.core.records import RecordField
from apps.plans.models import Plan
from apps.policy.models import Policy
from apps.review import due
from apps.review.marks import Mark


class Status(models.IntegerChoices):
    """In the worklist's order. The numbers are stored."""

    FAILED_MEASUREMENT = 10, "Failed measurement"
    FAILED_DOSE_CHECK = 15, "Failed dose check"
    DELIVERY_FAULT = 20, "Delivery fault"
    TREATED_UNCHECKED = 25, "Treated before it was checked"
    PREDICTED_FAIL = 30, "Predicted to fail"
    PLAN_QUERY = 35, "Query on the plan"
    MEASURE = 40, "To measure"
    NOT_ASSESSED = 50, "Not assessed"
    SIGNATURE_DUE = 60, "Signature due"
    ACCEPTED = 100, "Accepted"
    REPLAN = 110, "Sent for replanning"
    # A policy takes these off the worklist without a signature.
    PASSED = 120, "Passed its checks"
    AWAITING_LOGS = 130, "Checked, logs to come"
    MACHINE_TEST = 140, "Machine test"
    BEFORE_GO_LIVE = 150, "From before go-live"

    @property
    def is_urgent(self) -> bool:
        """Whether it leads the worklist, whatever the dates."""
        return self <= Status.TREATED_UNCHECKED

    @property
    def tone(self) -> str:
        tones = {30: "warn", 35: "warn", 50: "unknown", 100: "good", 120: "good"}
        tones |= dict.fromkeys((110, 140, 150), "neutral")
        return "bad" if self.is_urgent else tones.get(self, "info")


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

    policy = models.ForeignKey(Policy, models.PROTECT, null=True, related_name="+", db_index=False)
    plan_class = models.TextField("class", blank=True)
    is_exempt = models.BooleanField(default=False)  # a machine test, or from before go-live
    technique = models.TextField(blank=True)  # in words
    marks = RecordField(list[Mark], default=list)
    next_step = models.TextField(blank=True)
    hint = models.TextField(blank=True)  # the starter model's
    has_own_row = models.BooleanField(default=True)  # else its Waits speak for it on Today
    own_reason = models.TextField(blank=True)  # for that row, if a shared one gives ``reason``
    due_on = models.DateField("due", null=True)
    # The due date as the worklist sorts by it: the earliest there is if urgent, the latest if unknown.
    sort_on = models.DateField(default=date.max)
    first_treatment_on = models.DateField("first treatment", null=True)  # it may be still to come
    first_treated_at = models.DateTimeField(null=True, db_index=True)
    checked_at = models.DateTimeField(null=True)  # it had passed its checks, or was accepted
    treated_unchecked = models.BooleanField("treated before it was checked", default=False)
    fractions_given = models.PositiveIntegerField(default=0)
    fractions_planned = models.PositiveIntegerField(null=True)
    cumulative_mu = models.FloatField("cumulative MU", null=True)

    class Meta:
        ordering = ["sort_on", "status", "urgency", "-since", "-plan_id"]
        indexes = [
            models.Index(fields=["status", "urgency", "-since", "-plan"]),
            models.Index(
                fields=["sort_on", "status", "urgency", "-since", "-plan"],
                name="worklist_order",
                condition=models.Q(status__lt=100),
            ),
        ]

    def __str__(self) -> str:
        return f"review of {self.plan}"

    def get_absolute_url(self) -> str:
        return self.plan.get_absolute_url()

    @property
    def tone(self) -> str:
        return Status(self.status).tone

    @property
    def progress(self) -> str:
        return due.progress_words(
            self.fractions_given, self.fractions_planned, has_started=bool(self.first_treated_at)
        )

    @property
    def due_words(self) -> str:
        if self.status >= Status.ACCEPTED:
            return ""
        has_started = bool(self.first_treated_at)
        return due.due_words(
            self.due_on, self.fractions_given, self.fractions_planned, has_started=has_started
        )

    def is_overdue(self, today: date) -> bool:
        return bool(self.due_on and self.due_on < today)


class Wait(models.Model):
    """An open plan waits on a cause that others may share. Today gives each cause one row."""

    review = models.ForeignKey(Review, models.CASCADE, related_name="waits")
    key = models.TextField(db_index=True)
    status = models.PositiveSmallIntegerField(choices=Status)  # of the plan's worst point with this cause
    words = models.TextField()
    next_step = models.TextField()
    page = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.key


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
    policy = models.ForeignKey(Policy, models.PROTECT, null=True, related_name="+", db_index=False)  # then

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
