from uuid import uuid4

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.plans.models import Plan


class MailServer(models.Model):
    """The one row of mail settings."""

    class Security(models.TextChoices):
        STARTTLS = "starttls", "STARTTLS (usually port 587 or 25)"
        TLS = "tls", "TLS from the start (usually port 465)"
        NONE = "none", "None: an internal relay that needs no password"

    id = models.SmallIntegerField(primary_key=True, default=1, editable=False)
    enabled = models.BooleanField("send mail", default=True)
    host = models.CharField(
        "server",
        max_length=253,
        validators=[RegexValidator(r"^[\w-]{1,63}(\.[\w-]{1,63})*\Z", "Give only its name or IP address.")],
    )
    port = models.PositiveIntegerField(
        default=587, validators=[MinValueValidator(1), MaxValueValidator(65535)]
    )
    security = models.CharField(max_length=10, choices=Security, default=Security.STARTTLS)
    authority = models.TextField(
        "certificate authority",
        max_length=20_000,
        blank=True,
        help_text="Your hospital's, in PEM, if this computer does not already trust the server's certificate.",
    )
    username = models.CharField("user name", max_length=254, blank=True)
    password = models.CharField(max_length=1000, blank=True)
    sender = models.EmailField("send as")
    also_to = ArrayField(
        models.EmailField(),
        verbose_name="also send to",
        default=list,
        blank=True,
        size=20,
        help_text="Beside every physicist and administrator who has an address. Separate them with commas.",
    )
    site = models.CharField(
        "this site's address",
        max_length=200,
        validators=[RegexValidator(r"^https?://[\w.:\[\]-]+/?\Z", "Give it as https://qa.hospital.example.")],
        help_text="For the links in the mail.",
    )

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_mail_server")]

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def get_absolute_url(self) -> str:
        return reverse("alerts:list")


class Mail(models.Model):
    """A message in the outbox. It names no patient."""

    class Kind(models.TextChoices):
        ALERT = "alert"
        DIGEST = "digest"
        TEST = "test"

    class State(models.TextChoices):
        WAITING = "waiting", "Not sent yet"
        SENT = "sent"
        DROPPED = "dropped", "Not sent"

    kind = models.CharField(max_length=10, choices=Kind)
    day = models.DateField(null=True, unique=True)  # the day of a digest
    subject = models.TextField()
    body = models.TextField()
    # It is the same at each attempt, so that mail clients drop a repeat.
    message_id = models.UUIDField(default=uuid4)
    created_at = models.DateTimeField("written", default=timezone.now)
    state = models.CharField(max_length=10, choices=State, default=State.WAITING)
    reached = ArrayField(models.TextField(), default=list)  # the addresses that the server accepted it for
    attempts = models.PositiveIntegerField(default=0)
    problem = models.TextField(blank=True)
    due_at = models.DateTimeField(default=timezone.now)  # of the next attempt
    sent_at = models.DateTimeField("sent", null=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["state", "due_at"]), models.Index(fields=["kind", "created_at"])]

    def __str__(self) -> str:
        return f"mail {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("alerts:mail", args=[self.pk])

    @property
    def tone(self) -> str:
        if self.state == self.State.DROPPED:
            return "neutral"
        if self.state == self.State.SENT:
            return "warn" if self.problem else "good"
        return "bad" if self.problem else "info"


class Alert(models.Model):
    """An event that is mailed at once. Its key keeps it from being mailed twice."""

    class Kind(models.TextChoices):
        MEASUREMENT = "measurement"
        DOSE = "dose"
        INCIDENT = "incident"
        TEST = "test", "Machine test"
        FIELD = "field"
        RUN = "run"
        LINAC = "linac"
        MODEL = "model"

    key = models.CharField(max_length=100, unique=True)
    kind = models.CharField(max_length=15, choices=Kind)
    text = models.TextField()  # the platform's own words, numbers and machine names, and nothing else
    page = models.TextField()
    plan = models.ForeignKey(Plan, models.PROTECT, null=True, related_name="+")
    raised_at = models.DateTimeField(default=timezone.now)
    mail = models.ForeignKey(Mail, models.PROTECT, null=True, related_name="alerts")

    def __str__(self) -> str:
        return self.key
