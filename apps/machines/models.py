from datetime import datetime, time
from zoneinfo import ZoneInfo

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only
from apps.core.records import RecordField
from apps.machines.limit_settings import SettingName
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.technique import TECHNIQUES

LOG_FORMATS = {"trajectory": "Varian trajectory log", "dynalog": "Varian Dynalog", "trf": "Elekta TRF"}
WEEKDAYS = list(enumerate(["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]))


def mlc_choices() -> dict[str, str]:
    return {key: mlc.label for key, mlc in MLCS.items()}


def technique_choices() -> dict[str, str]:
    return {str(key): label for key, label in TECHNIQUES.items()}


def monday_to_friday() -> list[int]:
    return [0, 1, 2, 3, 4]


class Clinic(models.Model):
    """The installation's one row of settings."""

    id = models.SmallIntegerField(primary_key=True, default=1, editable=False)
    name = models.CharField(max_length=200, default="Radiotherapy department")
    time_zone = models.CharField(
        max_length=64,
        default="UTC",
        help_text="The linacs' own: Varian logs give their times without a zone.",
    )
    nightly_at = models.TimeField("nightly run at", default=time(2))
    digest_at = models.TimeField("morning digest at", default=time(6, 30))

    class Meta:
        verbose_name = "clinic"
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_clinic")]

    def __str__(self) -> str:
        return self.name

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)

    def time_text(self, moment: datetime) -> str:
        """The date and minute that the clinic's clocks showed, also outside a request."""
        return f"{moment.astimezone(self.zone):%Y-%m-%d %H:%M}"


class Machine(models.Model):
    name = models.CharField(max_length=100)
    plan_name = models.CharField(
        "name in plans",
        max_length=64,
        blank=True,
        help_text="If the planning system calls it something else.",
    )
    serial = models.CharField(
        "serial number",
        max_length=64,
        blank=True,
        db_default="",
        default="",
        help_text="As its logs state it. If empty, it is taken from the first log that states one.",
    )
    mlc = models.CharField(
        "MLC",
        max_length=20,
        choices=mlc_choices,
        blank=True,
        help_text="Needed for Dynalogs, which do not say.",
    )
    dynalog_leaf_scale = models.FloatField(
        default=1.96078,
        validators=[MinValueValidator(1.8), MaxValueValidator(2.1)],
        help_text="From the leaf plane to the isocentre.",
    )
    working_days = ArrayField(
        models.SmallIntegerField(choices=WEEKDAYS),
        default=monday_to_friday,
        blank=True,
        help_text="A working day without a log marks the linac as silent.",
    )
    # Of its latest log. The default limits depend on it, so the limits page shows the right ones.
    log_format = models.CharField(max_length=20, choices=LOG_FORMATS, default="trajectory", editable=False)
    in_service = models.BooleanField(default=True)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                Lower("name"), name="machine_name_any_case", violation_error_message="That name is taken."
            ),
            models.UniqueConstraint(
                Lower("serial"),
                condition=~models.Q(serial=""),
                name="machine_serial_once",
                violation_error_message="Another machine has that serial number.",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("machines:detail", args=[self.pk])


class LimitSet(models.Model):
    """A machine's departures from the default limits. The newest row for a technique is the one in force."""

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="limit_sets")
    technique = models.CharField(max_length=20, choices=technique_choices, blank=True)  # blank: all of them
    values = RecordField(dict[SettingName, float | str])
    reason = models.TextField()
    set_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    set_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"limits of {self.machine} for {self.get_technique_display() or 'all techniques'}"

    def get_absolute_url(self) -> str:
        return self.machine.get_absolute_url()


class ServiceEvent(models.Model):
    """An entry in a machine's service record. ``selectors.service_events`` gives those that count.

    A correction is a new row that supersedes the old one. So is a withdrawal, which repeats the old row's values.
    """

    class Kind(models.TextChoices):
        MLC = "mlc", "MLC service"
        OUTPUT = "output", "Output adjustment"
        BEAM = "beam", "Beam change (steering, energy, target or filter)"
        SOFTWARE = "software", "Software change"
        OTHER = "other", "Other"

    machine = models.ForeignKey(Machine, models.PROTECT, related_name="service_events")
    kind = models.CharField(max_length=10, choices=Kind)
    day = models.DateField()
    description = models.TextField()
    recorded_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    recorded_at = models.DateTimeField(default=timezone.now)
    supersedes = models.OneToOneField("self", models.PROTECT, null=True, related_name="superseded_by")
    is_withdrawal = models.BooleanField(default=False, db_default=False)
    reason = models.TextField(blank=True, default="", db_default="")  # for the correction or withdrawal

    class Meta:
        ordering = ["-day", "-id"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(supersedes=None, is_withdrawal=False)
                | (models.Q(supersedes__isnull=False) & ~models.Q(reason="")),
                name="service_superseded_with_reason",
            )
        ]
        triggers = append_only()

    def __str__(self) -> str:
        return f"{self.get_kind_display()} of {self.machine} on {self.day}"

    def get_absolute_url(self) -> str:
        return self.machine.get_absolute_url()
