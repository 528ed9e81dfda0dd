from typing import Any

import pgtrigger
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only, frozen
from apps.core.records import RecordField, release_field
from apps.files.models import StoredFile
from apps.jobs.models import Job
from apps.plans.models import Beam, Plan
from ml_engine.criteria import Criteria
from ml_engine.formats.results.layouts import Layout


class Normalisation(models.TextChoices):
    GLOBAL = "global"
    LOCAL = "local"


class ResultVerdict(models.TextChoices):
    ACTION = "action", "Under the action limit"
    TOLERANCE = "tolerance", "Under tolerance"
    LOW = "low", "Low, at other criteria"
    NOT_JUDGED = "not_judged", "Not judged"
    PASSED = "passed", "Passed"


class PointVerdict(models.TextChoices):
    ACTION = "action", "Over the action limit"
    TOLERANCE = "tolerance", "Over tolerance"
    PASSED = "passed", "Passed"


BY_NAME_UNDATED = "patient ID and plan name; the plan has no date, so this may be of an earlier course"
COURSE_IN_DOUBT = Q(link_evidence=BY_NAME_UNDATED)
# The only results that may train or validate a model, or join a trend. See Measurement.leniencies.
ABSOLUTE = Q(relative=False, with_uncertainty=False)


def _drop_own_version(layout: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in layout.items() if name != "version"}


class Sheet(models.Model):
    """An uploaded CSV file or workbook. Until ``stored_at`` it has only been previewed."""

    original = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    name = models.TextField()
    layout = RecordField(Layout, upgrades=[_drop_own_version], null=True)  # how it was read
    uploaded_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    uploaded_at = models.DateTimeField(default=timezone.now)
    stored_at = models.DateTimeField(null=True)
    undone_at = models.DateTimeField(null=True)
    undone_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    undo_reason = models.TextField(blank=True, db_default="")
    # The keys of its rows that are not stored until a person says whether they replace stored results.
    held_keys = ArrayField(models.UUIDField(), default=list)

    def __str__(self) -> str:
        return f"results sheet {self.pk}"  # its name may be a patient's

    def get_absolute_url(self) -> str:
        return reverse("measurements:sheet", args=[self.pk])

    @property
    def held_rows(self) -> int:
        return len(self.held_keys)


class ColumnMapping(models.Model):
    """How to read every sheet that has this header."""

    header_sha256 = models.CharField(max_length=64, unique=True)
    layout = RecordField(Layout, upgrades=[_drop_own_version])

    def __str__(self) -> str:
        return self.layout.name


class Image(models.Model):
    """A portal dose image that arrived on its own, and waits for its partner."""

    original = models.OneToOneField(StoredFile, models.PROTECT, related_name="+")
    key = models.CharField(max_length=64, unique=True)  # of its pixels and names, which resending keeps
    kind = models.CharField(max_length=10, blank=True)  # as PortalImage.kind
    patient_identifier = models.TextField("patient ID", blank=True)
    patient_key = models.TextField(blank=True, db_index=True)
    plan_uid = models.TextField("plan UID", blank=True)
    beam_number = models.IntegerField("beam", null=True)
    label = models.TextField(blank=True)
    taken_at = models.DateTimeField("taken", null=True)
    received_at = models.DateTimeField("received", default=timezone.now)

    class Meta:
        ordering = ["-id"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"{self.kind or 'portal'} image {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("measurements:image", args=[self.pk])


class Comparison(models.Model):
    """A predicted and a measured portal image. Its job adds ``maps`` and a measurement at each criteria."""

    predicted = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    measured = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    patient_identifier = models.TextField(blank=True)
    beam = models.ForeignKey(Beam, models.PROTECT, null=True, related_name="+")  # if a person named it
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    maps = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")
    release = release_field()
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["predicted", "measured"], name="one_comparison_a_pair")
        ]

    def __str__(self) -> str:
        return f"portal image comparison {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("measurements:comparison", args=[self.pk])


class Measurement(models.Model):
    """One passing rate of one attempt. What was measured never changes: a correction is a new row."""

    class Source(models.TextChoices):
        ENTERED = "entered"
        IMPORTED = "imported"
        PORTAL = "portal", "Portal images"

    TONES = {"action": "bad", "tolerance": "warn", "low": "warn", "not_judged": "unknown", "passed": "good"}

    # What the source says was measured. With no field name, the whole plan.
    patient_identifier = models.TextField("patient ID", blank=True)
    patient_key = models.TextField(blank=True, db_index=True)
    plan_name = models.TextField(blank=True)
    plan_uid = models.TextField("plan UID", blank=True, db_index=True)
    field_name = models.TextField("field", blank=True)
    beam_number = models.IntegerField(null=True)  # from DICOM, and so only within the plan of plan_uid

    # Null or blank where the source does not say. Nothing is assumed in its place.
    pass_rate = models.FloatField("passing (%)")
    dose_percent = models.FloatField("dose (%)")
    distance_mm = models.FloatField("distance (mm)")
    cutoff_percent = models.FloatField("cut-off (%)", null=True)
    normalisation = models.CharField(max_length=6, choices=Normalisation, blank=True)
    relative = models.BooleanField(default=False, db_default=False)
    with_uncertainty = models.BooleanField(default=False, db_default=False)
    device = models.TextField(blank=True)
    measured_at = models.DateTimeField("measured", null=True, db_index=True)
    comment = models.TextField(blank=True)

    source = models.CharField(max_length=10, choices=Source)
    sheet = models.ForeignKey(Sheet, models.PROTECT, null=True, related_name="measurements")
    comparison = models.ForeignKey(Comparison, models.PROTECT, null=True, related_name="measurements")
    key = models.UUIDField(null=True, db_index=True)  # of the source row, so that a repeat adds nothing
    recorded_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    recorded_at = models.DateTimeField(default=timezone.now)
    supersedes = models.OneToOneField("self", models.PROTECT, null=True, related_name="superseded_by")
    withdrawn = models.BooleanField(default=False)  # it supersedes a row and puts nothing in its place
    reason = models.TextField(blank=True)

    # Set when the plan is found, from the limits then in force; until then, from the default limits.
    plan = models.ForeignKey(Plan, models.PROTECT, null=True, related_name="measurements")
    beam = models.ForeignKey(Beam, models.PROTECT, null=True, related_name="measurements")
    # The log-only or verification plan that it was stored for, when it counts for another.
    named_plan = models.ForeignKey(Plan, models.PROTECT, null=True, related_name="+")
    link_evidence = models.TextField(blank=True)
    limit_criteria = models.CharField(max_length=40)
    tolerance_percent = models.FloatField()
    action_percent = models.FloatField()
    verdict = models.CharField(max_length=10, choices=ResultVerdict)

    class Meta:
        ordering = ["-id"]
        triggers = [
            frozen(
                *("patient_identifier", "patient_key", "plan_name", "plan_uid", "field_name", "beam_number"),
                *("pass_rate", "dose_percent", "distance_mm", "cutoff_percent", "normalisation", "device"),
                *(
                    "relative",
                    "with_uncertainty",
                    "measured_at",
                    "comment",
                    "source",
                    "sheet",
                    "comparison",
                    "key",
                ),
                *("recorded_by", "recorded_at", "supersedes", "withdrawn", "reason"),
            ),
            pgtrigger.Protect(name="kept", operation=pgtrigger.Delete),
        ]
        constraints = [
            # A sheet's row may be stored again once its first import is undone.
            models.UniqueConstraint(fields=["sheet", "key"], name="one_result_a_sheet_row"),
            models.UniqueConstraint(fields=["key"], condition=Q(sheet=None), name="one_result_a_key"),
            models.CheckConstraint(condition=Q(pass_rate__range=(0, 100)), name="rate_is_a_percentage"),
            models.CheckConstraint(
                condition=Q(dose_percent__gt=0, distance_mm__gt=0), name="rate_has_criteria"
            ),
            models.CheckConstraint(
                condition=Q(supersedes=None) | ~Q(reason=""), name="correction_has_reason"
            ),
            models.CheckConstraint(
                condition=Q(beam=None) | (Q(plan__isnull=False) & ~Q(field_name="")), name="beam_is_a_field"
            ),
        ]

    def __str__(self) -> str:
        return f"measurement {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("measurements:detail", args=[self.pk])

    @property
    def audited_patient(self) -> str:
        """The patient ID for the audit trail: the one that its source states, or else its plan's."""
        return self.patient_identifier or (self.plan.patient_identifier if self.plan else "")

    @property
    def is_whole_plan(self) -> bool:
        """Whether it names no field. A field's result can lack a beam too, if its name matches none."""
        return not self.field_name

    @property
    def criteria(self) -> Criteria | None:
        """Its gamma criteria, or None unless the source gave them in full."""
        if self.cutoff_percent is None or not self.normalisation:
            return None
        local = self.normalisation == Normalisation.LOCAL
        return Criteria(self.dose_percent, self.distance_mm, self.cutoff_percent, local)

    @property
    def criteria_text(self) -> str:
        cutoff = "cut-off not stated" if self.cutoff_percent is None else f"{self.cutoff_percent:g}% cut-off"
        mode = self.normalisation or "global or local not stated"
        return ", ".join([f"{self.dose_percent:g}%/{self.distance_mm:g} mm", mode, cutoff, *self.leniencies])

    @property
    def leniencies(self) -> list[str]:
        """Settings that forgive errors in dose. Such a result can fail a plan, but never passes one."""
        settings_on = {"relative dose": self.relative, "measurement uncertainty on": self.with_uncertainty}
        return [name for name, is_on in settings_on.items() if is_on]

    @property
    def course_in_doubt(self) -> bool:
        """Whether it may be of an earlier course. Until confirmed, it can fail a plan, but not pass one."""
        return self.link_evidence == BY_NAME_UNDATED

    @property
    def rate_text(self) -> str:
        """The rate to one decimal, or to more where rounding would lift a failing rate to its limit."""
        rounded = round(self.pass_rate, 1)
        crosses = any(
            self.pass_rate < limit <= rounded for limit in (self.tolerance_percent, self.action_percent)
        )
        return f"{self.pass_rate:.10g}%" if crosses else f"{rounded:.1f}%"

    @property
    def missing(self) -> list[str]:
        """The facts that it lacks. Such a result can fail a plan, but never passes one or trains a model."""
        lacks = {
            "global or local": not self.normalisation,
            "cut-off": self.cutoff_percent is None,
            "device": not self.device,
            "date": self.measured_at is None,
        }
        return [name for name, lacking in lacks.items() if lacking]

    @property
    def tone(self) -> str:
        return self.TONES[self.verdict]


class PointDose(models.Model):
    """One reading of an ion chamber, against the dose that the planning system expects there.

    It has a table of its own so that no passing-rate model, chart or average can ever meet one.
    A correction is a new row, and so is a withdrawal.
    """

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="point_doses")  # that it was entered on
    beam = models.ForeignKey(Beam, models.PROTECT, null=True, related_name="+")  # none: the whole plan
    measured_gy = models.FloatField("measured (Gy)")
    expected_gy = models.FloatField("expected (Gy)")
    device = models.TextField("chamber")
    place = models.TextField("phantom and point", blank=True)
    # In the DICOM coordinates of the plan that it was entered on.
    x_mm = models.FloatField(null=True)
    y_mm = models.FloatField(null=True)
    z_mm = models.FloatField(null=True)
    measured_at = models.DateTimeField("measured", db_index=True)
    comment = models.TextField(blank=True)

    # The limits in force when it was first entered.
    tolerance_percent = models.FloatField()
    action_percent = models.FloatField()
    verdict = models.CharField(max_length=10, choices=PointVerdict)

    key = models.UUIDField(null=True, unique=True)  # the sender's, so that a repeat adds nothing
    recorded_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    recorded_at = models.DateTimeField(default=timezone.now)
    supersedes = models.OneToOneField("self", models.PROTECT, null=True, related_name="superseded_by")
    withdrawn = models.BooleanField(default=False)  # it supersedes a row and puts nothing in its place
    reason = models.TextField(blank=True)

    class Meta:
        ordering = ["-id"]
        triggers = append_only()
        constraints = [
            models.CheckConstraint(
                condition=Q(measured_gy__gte=0, expected_gy__gt=0), name="point_dose_is_a_dose"
            ),
            models.CheckConstraint(
                condition=Q(supersedes=None, withdrawn=False) | (Q(supersedes__isnull=False) & ~Q(reason="")),
                name="point_dose_superseded_with_reason",
            ),
        ]

    def __str__(self) -> str:
        return f"chamber dose {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("measurements:point_dose", args=[self.pk])

    @property
    def audited_patient(self) -> str:
        return self.plan.patient_identifier

    @property
    def counts_for_id(self) -> int:
        """The plan whose evidence it is: the one that it was entered on, or the one which that stands for."""
        plan = self.plan.merged_into or self.plan
        return plan.verifies_id or plan.pk

    @property
    def field_name(self) -> str:
        """Empty for the whole plan."""
        return (self.beam.name or str(self.beam)) if self.beam else ""

    @property
    def point_mm(self) -> tuple[float, float, float] | None:
        if self.x_mm is None or self.y_mm is None or self.z_mm is None:
            return None
        return self.x_mm, self.y_mm, self.z_mm

    @property
    def difference_percent(self) -> float:
        # Rounded, or 2.04 Gy against 2 Gy would lie a hair over a limit of 2%.
        return round(100 * (self.measured_gy / self.expected_gy - 1), 6)

    @property
    def difference_text(self) -> str:
        """The difference to one decimal, or to more where rounding would bring it within a limit."""
        size, rounded = abs(self.difference_percent), abs(round(self.difference_percent, 1))
        crosses = any(rounded <= limit < size for limit in (self.tolerance_percent, self.action_percent))
        return f"{self.difference_percent:+.4g}%" if crosses else f"{self.difference_percent:+z.1f}%"

    @property
    def summary(self) -> str:
        doses = f"{self.measured_gy:.3f} Gy measured, {self.expected_gy:.3f} Gy expected"
        return f"{doses} ({self.difference_text})"

    @property
    def is_failure(self) -> bool:
        return self.verdict != PointVerdict.PASSED

    @property
    def tone(self) -> str:
        return Measurement.TONES[self.verdict]


class Attachment(models.Model):
    """A file kept with a result, such as the device's own report. It stays through the result's corrections."""

    measurement = models.ForeignKey(Measurement, models.PROTECT, null=True, related_name="+")
    point_dose = models.ForeignKey(PointDose, models.PROTECT, null=True, related_name="+")
    original = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    name = models.TextField()
    attached_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    attached_at = models.DateTimeField(default=timezone.now)
    withdrawn_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    withdrawn_at = models.DateTimeField(null=True)
    reason = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        triggers = [
            frozen("measurement", "point_dose", "original", "name", "attached_by", "attached_at"),
            pgtrigger.Protect(name="kept", operation=pgtrigger.Delete),
        ]
        constraints = [
            models.CheckConstraint(
                condition=Q(measurement=None) ^ Q(point_dose=None), name="attached_to_one_result"
            ),
            models.CheckConstraint(
                condition=Q(withdrawn_at=None) | ~Q(reason=""), name="attachment_withdrawn_with_reason"
            ),
        ]

    def __str__(self) -> str:
        return f"attachment {self.pk}"  # its name may be a patient's

    def get_absolute_url(self) -> str:
        """Its result's page, as that result now stands."""
        result = self.result
        while hasattr(result, "superseded_by"):
            result = result.superseded_by
        return result.get_absolute_url()

    @property
    def result(self) -> Measurement | PointDose:
        result = self.measurement or self.point_dose
        assert result
        return result
