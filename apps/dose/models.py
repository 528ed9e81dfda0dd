from dataclasses import replace
from typing import TYPE_CHECKING

import pgtrigger
from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only, frozen
from apps.files.models import StoredFile
from apps.jobs.models import Job
from apps.plans.models import Patient
from apps.registry.models import ModelVersion, Status
from apps.registry.scopes import Use
from ml_engine.delivery.model import StatedDose
from ml_engine.patient.grid import Grid, vector
from ml_engine.patient.roles import Role
from ml_engine.planning.choices import Choice, rounded
from ml_engine.voltron.geometry import CONFIGURATIONS
from ml_engine.voltron.plan_geometry import PlanGeometry

if TYPE_CHECKING:
    from ml_engine.formats.dicom_headers import DicomHeader

USABLE = (Status.TRAINED, Status.SHADOW, Status.COMMISSIONED)


def angles_text(gantry_deg: list[float]) -> str:
    return ", ".join(f"{angle:g}°" for angle in gantry_deg)


def choices_from_json(choices: list[dict]) -> list[Choice]:
    return [replace(Choice(**each), role=each["role"] and Role(each["role"])) for each in choices]


class DicomFile(models.Model):
    """A CT slice, structure set, plan or dose, kept from the moment it arrives."""

    original = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    fingerprint = models.CharField(max_length=64, unique=True)
    modality = models.CharField(max_length=16)
    uid = models.TextField("UID")
    series_uid = models.TextField(blank=True, db_index=True)
    frame_uid = models.TextField(blank=True, db_index=True)
    patient_id = models.TextField(blank=True)
    patient_name = models.TextField(blank=True)
    label = models.TextField(blank=True)
    refers_to = models.TextField(blank=True, db_index=True)
    image_uids = models.JSONField(default=list)
    received_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        ordering = ["id"]
        triggers = append_only()
        indexes = [models.Index(fields=["uid"], name="dose_file_uid", condition=~models.Q(modality="CT"))]

    def __str__(self) -> str:
        return f"{self.modality} file {self.pk}"

    @property
    def piece(self) -> "DicomHeader":
        from ml_engine.formats.dicom_headers import DicomHeader

        values = {name: getattr(self, name) for name in DicomHeader.__dataclass_fields__}
        return replace(DicomHeader(**values), image_uids=tuple(self.image_uids))


class Case(models.Model):
    """A structure set with its CT, or a case archive."""

    TONES = {
        "Refused": "bad",
        "Waiting for files": "unknown",
        "Being read": "info",
        "Could not be read": "bad",
        "Roles to confirm": "warn",
        "Ready": "neutral",
    }

    label = models.TextField("case")
    patient = models.ForeignKey(Patient, models.PROTECT, null=True, related_name="dose_cases")
    structure_set = models.OneToOneField(DicomFile, models.PROTECT, null=True, related_name="case")
    archive = models.OneToOneField(StoredFile, models.PROTECT, null=True, related_name="+")
    waiting = models.TextField(blank=True)  # for which files
    refusal = models.TextField(blank=True)
    due_at = models.DateTimeField(null=True, db_index=True)  # when its CT will count as complete
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")  # its latest update
    anatomy = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")
    facts = models.JSONField(default=dict)  # of the anatomy: grid, position, regions, notes, …
    suggestions = models.JSONField(default=list)
    site = models.TextField(blank=True, db_default="")  # as a model's scope names it; blank for any other
    setup = models.OneToOneField("Setup", models.PROTECT, null=True, related_name="+")  # the one in force
    created_at = models.DateTimeField("added", default=timezone.now)

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(structure_set=None) ^ models.Q(archive=None), name="case_has_one_source"
            )
        ]

    def __str__(self) -> str:
        return f"dose case {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("dose:case", args=[self.pk])

    @property
    def patient_identifier(self) -> str:
        return self.patient.identifier if self.patient else ""

    @property
    def person(self) -> str:
        """An opaque key that is the same for one patient's cases. Without an ID, the CT stands for them."""
        return f"patient {self.patient_id}" if self.patient_id else f"CT {self.facts['ct_sha256'][:16]}"

    @property
    def grid(self) -> Grid:
        grid = self.facts["grid"]
        return Grid(tuple(grid["shape"]), vector(grid["spacing_mm"]), vector(grid["origin_mm"]))

    @property
    def status(self) -> str:
        if self.anatomy_id:
            return "Ready" if self.setup and self.setup.confirmed_at else "Roles to confirm"
        if self.refusal or self.waiting:
            return "Refused" if self.refusal else "Waiting for files"
        return "Could not be read" if self.job and self.job.is_finished else "Being read"

    @property
    def tone(self) -> str:
        return self.TONES[self.status]


class CasePlan(models.Model):
    """The beams and doses that a planning system's plan of the case asks for."""

    case = models.ForeignKey(Case, models.PROTECT, related_name="plans")
    original = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    uid = models.TextField("UID", db_index=True)
    label = models.TextField()
    doses = models.JSONField(default=list)
    gantry_deg = models.JSONField(default=list)
    isocentre_mm = models.JSONField(null=True)
    refusal = models.TextField(blank=True)
    caution = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        triggers = append_only()
        constraints = [models.UniqueConstraint(fields=["case", "original"], name="one_case_plan_per_file")]

    def __str__(self) -> str:
        return f"plan {self.label}"

    @property
    def angles(self) -> str:
        return angles_text(self.gantry_deg)

    @property
    def intent(self) -> PlanGeometry:
        doses = tuple(StatedDose(**dose) for dose in self.doses)
        centre_mm = vector(self.isocentre_mm) if self.isocentre_mm else None
        return PlanGeometry(self.label, doses, tuple(self.gantry_deg), centre_mm, self.refusal, self.caution)


class Reference(models.Model):
    """A planning system's dose. Until it has been read, it has neither a ``dose`` nor a ``refusal``."""

    case = models.ForeignKey(Case, models.PROTECT, related_name="references")
    original = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    label = models.TextField()
    plan_uid = models.TextField(blank=True)
    plan = models.ForeignKey(CasePlan, models.PROTECT, null=True, related_name="references")
    dose = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")  # on the case's grid
    refusal = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["case", "original"], name="one_reference_per_file")]

    def __str__(self) -> str:
        return f"Planned dose {self.plan.label if self.plan else self.label}"


class Setup(models.Model):
    """Roles, goals and a model. Geometries are ranked within one, so changing any of them makes another."""

    case = models.ForeignKey(Case, models.PROTECT, related_name="setups")
    choices = models.JSONField()
    goals = models.JSONField()  # the choices with their defaults filled in
    isocentre_mm = models.JSONField()
    version = models.ForeignKey(ModelVersion, models.PROTECT, related_name="+")
    confirmed_at = models.DateTimeField(null=True)  # none: only suggested, so that a plan could be predicted
    confirmed_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True)  # none: an archive

    class Meta:
        ordering = ["-id"]
        triggers = [frozen("case", "choices", "goals", "isocentre_mm", "version")]

    def __str__(self) -> str:
        return f"goals {self.pk} of dose case {self.case_id}"

    @property
    def targets(self) -> list[Choice]:
        """By falling prescription."""
        targets = (each for each in choices_from_json(self.choices) if each.role == Role.TARGET)
        return sorted(targets, key=lambda each: -(each.dose_gy or 0))

    @property
    def can_predict(self) -> bool:
        return self.version.status in USABLE

    @property
    def standing(self) -> str:
        """Its model's status for this case: a signature counts only for the sites that it names."""
        version = self.version
        if not self.can_predict:
            return version.status
        if version.status != Status.COMMISSIONED:
            return "not commissioned"
        if version.scope.covers(Use(site=self.case.site)):
            return f"commissioned for {self.case.site}"
        return "not commissioned for this case's site"


def _final_once(column: str) -> pgtrigger.Trigger:
    return pgtrigger.Protect(
        name="never_rewritten",
        operation=pgtrigger.Update | pgtrigger.Delete,
        condition=pgtrigger.Q(**{f"old__{column}__isnull": False}),
    )


class Prediction(models.Model):
    """One beam arrangement, and its dose once the job has run."""

    setup = models.ForeignKey(Setup, models.PROTECT, related_name="predictions")
    gantry_deg = models.JSONField()
    isocentre_mm = models.JSONField()  # to a tenth of a millimetre
    job = models.ForeignKey(Job, models.PROTECT, null=True, related_name="+")
    dose = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")
    summary = models.JSONField(null=True)  # a dvh.Summary

    class Meta:
        ordering = ["id"]
        triggers = [_final_once("dose")]
        constraints = [
            models.UniqueConstraint(fields=["setup", "gantry_deg", "isocentre_mm"], name="one_per_geometry")
        ]

    def __str__(self) -> str:
        names = [name for name, angles in CONFIGURATIONS.items() if angles == tuple(self.gantry_deg)]
        count = len(self.gantry_deg)
        return names[0] if names else f"{count} beam{'s' * (count > 1)} (no. {self.pk})"

    def get_absolute_url(self) -> str:
        return reverse("dose:prediction", args=[self.pk])

    @property
    def angles(self) -> str:
        return angles_text(self.gantry_deg)

    def has_beams_of(self, plan: CasePlan | None) -> bool:
        if not plan or plan.gantry_deg != self.gantry_deg:
            return False
        return self.isocentre_mm == rounded(plan.isocentre_mm or self.setup.isocentre_mm)


class Comparison(models.Model):
    """A prediction against a planning system's dose."""

    prediction = models.ForeignKey(Prediction, models.PROTECT, related_name="comparisons")
    reference = models.ForeignKey(Reference, models.PROTECT, related_name="comparisons")
    job = models.ForeignKey(Job, models.PROTECT, null=True, related_name="+")
    gamma_map = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")
    criteria = models.TextField(blank=True)
    pass_rate = models.FloatField(null=True)
    mae_gy = models.FloatField(null=True)
    bias_gy = models.FloatField(null=True)
    clipped = models.BooleanField(default=False)
    summary = models.JSONField(null=True)  # the reference's dvh.Summary, under the prediction's goals

    class Meta:
        ordering = ["id"]
        triggers = [_final_once("gamma_map")]
        constraints = [models.UniqueConstraint(fields=["prediction", "reference"], name="one_per_pair")]

    def __str__(self) -> str:
        return f"comparison {self.pk}"

    def get_absolute_url(self) -> str:
        return f"{reverse('dose:prediction', args=[self.prediction_id])}?against=planned-{self.reference_id}"

    @property
    def same_beams(self) -> bool:
        return self.prediction.has_beams_of(self.reference.plan)

    @property
    def plan_text(self) -> str:
        case, plan = self.reference.case, self.reference.plan
        return ", ".join(str(part) for part in (case.patient, case.label, plan) if part)


class Withdrawal(models.Model):
    """Gantry angles that were tried on a case by mistake. Their predictions are kept, but no longer ranked."""

    case = models.ForeignKey(Case, models.PROTECT, related_name="withdrawals")
    gantry_deg = models.JSONField()
    instead_deg = models.JSONField(null=True)  # the angles that were meant, if it is a correction
    reason = models.TextField()
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)  # when someone asked for the angles again

    class Meta:
        ordering = ["id"]
        triggers = [frozen("case", "gantry_deg", "instead_deg", "reason", "user", "at")]

    def __str__(self) -> str:
        instead = f"corrected to {angles_text(self.instead_deg)}" if self.instead_deg else "withdrawn"
        return f"{angles_text(self.gantry_deg)}, {instead}"
