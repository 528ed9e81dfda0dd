from datetime import datetime
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.audit.models import Signature
from apps.core.db import append_only, frozen
from apps.core.records import FreeFormField, RecordField
from apps.jobs.models import Job
from apps.registry.kinds import KINDS
from apps.registry.scopes import Scope
from ml_engine.bundles import Card


class Task(models.TextChoices):
    GPR = "gpr", "Passing rate"
    DECONVOLUTION = "deconvolution", "Deconvolution"
    DOSE = "dose", "Dose"
    BEAM = "beam", "Beam"


class ModelStatus(models.TextChoices):
    TRAINED = "trained", "Trained"
    SHADOW = "shadow", "In shadow"
    COMMISSIONED = "commissioned", "Commissioned"
    SUSPENDED = "suspended", "Suspended"
    RETIRED = "retired", "Retired"


class ModelVersion(models.Model):
    """One trained model. Its files never change; its status does, through a Transition."""

    TONES = {
        "trained": "neutral",
        "shadow": "info",
        "commissioned": "good",
        "suspended": "bad",
        "retired": "neutral",
    }

    task = models.CharField(max_length=20, choices=Task)
    name = models.CharField(max_length=200)
    sha256 = models.CharField(max_length=64, unique=True)  # of its files' names and hashes
    files = RecordField(dict[str, str])  # hashes by name
    card = RecordField(Card)
    simulated = models.BooleanField()
    shipped = models.BooleanField(default=False)
    created_at = models.DateTimeField("added", default=timezone.now)
    status = models.CharField(max_length=20, choices=ModelStatus, default=ModelStatus.TRAINED)
    scope = RecordField(Scope, default=Scope)  # as last commissioned
    # The suspension that it has not been signed again since. Retiring the model does not clear it.
    doubt = models.OneToOneField("Transition", models.PROTECT, null=True, related_name="+")
    concerns = RecordField(list[str], default=list)  # its kind's doubts and warnings, as of the last recheck
    watched_on = models.DateField(null=True)

    class Meta:
        ordering = ["-id"]
        triggers = [frozen("task", "name", "sha256", "files", "card", "simulated")]
        constraints = [
            models.CheckConstraint(
                condition=~models.Q(task="gpr", simulated=True, status="commissioned"),
                name="simulated_never_clears",
            )
        ]

    def __str__(self) -> str:
        unmarked = self.simulated and "simulated" not in self.name.lower()
        return f"{self.name}{' (simulated)' if unmarked else ''} {self.sha256[:8]}"

    def get_absolute_url(self) -> str:
        return reverse("registry:detail", args=[self.pk])

    def get_status_display(self) -> str:  # type: ignore[no-redef]
        return KINDS[self.task].made if self.status == ModelStatus.TRAINED else ModelStatus(self.status).label

    @property
    def signed_at(self) -> datetime | None:
        """When it was last commissioned, or None."""
        return self.transitions.filter(status=ModelStatus.COMMISSIONED).values_list("at", flat=True).last()

    @property
    def signed_evidence(self) -> dict[str, Any]:
        """Its kind's ``changing_evidence``, as its last signer saw it."""
        signed = self.transitions.filter(status=ModelStatus.COMMISSIONED)
        return signed.values_list("signature__entry__details__evidence", flat=True).last() or {}

    @property
    def tone(self) -> str:
        return self.TONES[self.status]


class Transition(models.Model):
    """One change of a model's status, with its reason and any signature."""

    version = models.ForeignKey(ModelVersion, models.PROTECT, related_name="transitions")
    status = models.CharField(max_length=20, choices=ModelStatus)
    reason = models.TextField()
    scope = RecordField(Scope, default=Scope)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True)  # none: the platform itself
    signature = models.OneToOneField(Signature, models.PROTECT, null=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = append_only()
        constraints = [
            models.CheckConstraint(
                condition=~models.Q(status="commissioned", signature=None), name="commissioning_is_signed"
            )
        ]

    def __str__(self) -> str:
        return f"{self.version}: {self.get_status_display()}"


class Run(models.Model):
    """A request to train a model of any kind. It learns from what was stored then, however often it resumes."""

    task = models.CharField(max_length=20, choices=Task)
    stored_options = FreeFormField()  # each kind has a schema of its own: read ``options``
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField("started", default=timezone.now)
    job = models.OneToOneField(Job, models.SET_NULL, null=True, related_name="+")
    # By fold and epoch: training, validation loss.
    curves = RecordField(list[list[list[float]]], default=list)
    version = models.ForeignKey(ModelVersion, models.PROTECT, null=True, related_name="runs")

    class Meta:
        ordering = ["-id"]
        triggers = [frozen("task", "stored_options")]

    def __str__(self) -> str:
        return f"{KINDS[self.task].run_name} {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("registry:run", args=[self.pk])

    @cached_property
    def options(self) -> Any:
        """Its kind's RunOptions."""
        return KINDS[self.task].options.model_validate(self.stored_options)
