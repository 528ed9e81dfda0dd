from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.files.models import StoredFile


def _ae_title(name: str, **options: Any) -> models.CharField:
    printable = RegexValidator(r"^[ -\[\]-~]+\Z", "Use plain letters, digits and signs, without a backslash.")
    return models.CharField(name, max_length=16, validators=[printable], **options)


class Listener(models.Model):
    """The receiver's one row of settings."""

    id = models.SmallIntegerField(primary_key=True, default=1, editable=False)
    enabled = models.BooleanField("receive files from the listed senders", default=False)
    ae_title = _ae_title("AE title", default="QAPLATFORM", help_text="What the senders call this platform.")
    address = models.GenericIPAddressField(
        "listen on",
        protocol="IPv4",
        default="0.0.0.0",
        help_text="One of this computer's addresses, or 0.0.0.0 for all of them.",
    )
    port = models.PositiveIntegerField(
        default=11112, validators=[MinValueValidator(1), MaxValueValidator(65535)]
    )

    class Meta:
        verbose_name = "DICOM receiver"
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_listener")]

    def __str__(self) -> str:
        return f"{self.ae_title} at {self.address}:{self.port}"

    def get_absolute_url(self) -> str:
        return reverse("receiver:settings")


class Sender(models.Model):
    """A system that may send. Its AE title and its address must both match."""

    name = models.CharField(max_length=100, help_text="Such as the planning system's.")
    ae_title = _ae_title("AE title", help_text="The one it calls from. Letter case counts.")
    address = models.GenericIPAddressField("IP address", protocol="IPv4")
    allowed = models.BooleanField("may send", default=True)
    sent_at = models.DateTimeField("last file", null=True, editable=False)

    class Meta:
        verbose_name = "DICOM sender"
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                fields=["ae_title", "address"],
                name="sender_once",
                violation_error_message="That AE title is already listed for that address.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("receiver:sender", args=[self.pk])


class Pulse(models.Model):
    """The heartbeat of the receiver's process, with its latest problem and refusal."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    at = models.DateTimeField()
    problem = models.TextField(blank=True)
    refusal = models.TextField(blank=True)  # the latest
    refused_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"pulse at {self.at}"


class Incoming(models.Model):
    """A file that was confirmed to its sender, and waits for the rest of the export to join it in one run."""

    sender = models.ForeignKey(Sender, models.PROTECT, related_name="+")
    file = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    name = models.TextField()
    received_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"incoming file {self.pk}"
