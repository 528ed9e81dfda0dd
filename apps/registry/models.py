from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.audit.models import Signature
from apps.core.db import append_only, frozen


class Task(models.TextChoices):
    GPR = "gpr", "Passing rate"
    DECONVOLUTION = "deconvolution", "Deconvolution"
    DOSE = "dose", "Dose"


class Status(models.TextChoices):
    TRAINED = "trained", "Trained"
    SHADOW = "shadow", "In shadow"
    COMMISSIONED = "commissioned", "Commissioned"
    SUSPENDED = "suspended", "Suspended"
    RETIRED = "retired", "Retired"


# Each task's own page, which shows the evidence and takes the commissioning signature.
VALIDATION_PAGES: dict[str, str] = {
    Task.GPR: "predictions:validation",
    Task.DECONVOLUTION: "scans:validation",
    Task.DOSE: "dose:validation",
}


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
    files = models.JSONField()
    card = models.JSONField()
    simulated = models.BooleanField()
    shipped = models.BooleanField(default=False)
    created_at = models.DateTimeField("added", default=timezone.now)
    status = models.CharField(max_length=20, choices=Status, default=Status.TRAINED)
    scope = models.JSONField(default=dict)  # as last commissioned; the task's app gives it meaning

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

    @property
    def validation_page(self) -> str:
        return VALIDATION_PAGES[self.task]

    @property
    def tone(self) -> str:
        return self.TONES[self.status]


class Transition(models.Model):
    version = models.ForeignKey(ModelVersion, models.PROTECT, related_name="transitions")
    status = models.CharField(max_length=20, choices=Status)
    reason = models.TextField()
    scope = models.JSONField(default=dict)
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
