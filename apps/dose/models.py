from dataclasses import replace

import pgtrigger
from django.conf import settings
from django.db import models
from django.db.models.functions import MD5, Cast
from django.urls import reverse
from django.utils import timezone

from apps.core.db import frozen
from apps.core.records import RecordField, release_field
from apps.dose.records import MadeWith, fields_from_angles, plan_with_fields
from apps.files.models import StoredFile
from apps.imaging.models import AnatomyFacts, Patient, StructureSet
from apps.jobs.models import Job
from apps.machines.models import Machine
from apps.registry.models import ModelStatus, ModelVersion
from apps.registry.scopes import Use
from ml_engine.patient.grid import Vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import Goal
from ml_engine.planning.choices import RoiChoice
from ml_engine.planning.disagreement import Disagreement
from ml_engine.planning.dvh_goals import DoseGoal
from ml_engine.planning.fields import Geometry, geometry_from, rounded
from ml_engine.planning.notation import describe, written
from ml_engine.planning.summary import DoseSummary
from ml_engine.voltron.geometry import PRESETS, name_of
from ml_engine.voltron.plan_geometry import PlanGeometry

USABLE = (ModelStatus.TRAINED, ModelStatus.SHADOW, ModelStatus.COMMISSIONED)


class Case(models.Model):
    """A structure set with its CT, on which beam arrangements are tried."""

    TONES = {
        "Refused": "bad",
        "Waiting for files": "unknown",
        "Being read": "info",
        "Could not be read": "bad",
        "Roles to confirm": "warn",
        "Ready": "neutral",
        "Replaced": "unknown",
    }

    structure_set = models.OneToOneField(StructureSet, models.PROTECT, related_name="case")
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")  # its latest update
    suggestions = RecordField(tuple[RoiChoice, ...], default=tuple)  # empty until its anatomy has been read
    site = models.TextField(blank=True, db_default="")  # as a model's scope names it; blank for any other
    setup = models.OneToOneField("Setup", models.PROTECT, null=True, related_name="+")  # the one in force
    created_at = models.DateTimeField("added", default=timezone.now)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"dose case {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("dose:case", args=[self.pk])

    @property
    def label(self) -> str:
        return self.structure_set.label

    @property
    def patient(self) -> Patient | None:
        return self.structure_set.patient

    @property
    def patient_identifier(self) -> str:
        return self.structure_set.patient_identifier

    @property
    def facts(self) -> AnatomyFacts:
        return self.structure_set.known

    def described(self, fields: Geometry) -> str:
        """Fields in words, with any isocentres in this patient's DICOM coordinates."""
        return describe(fields, self.facts.position)

    @property
    def person(self) -> str:
        """An opaque key that is the same for one patient's cases. Without an ID, the CT stands for them."""
        patient_id = self.structure_set.patient_id
        return f"patient {patient_id}" if patient_id else f"CT {self.facts.ct_sha256[:16]}"

    @property
    def unfinished_job(self) -> Job | None:
        """The job that is still reading its files, or that failed to, if there is one."""
        return next(
            (job for job in (self.structure_set.job, self.job) if job and job.state != Job.State.DONE), None
        )

    @property
    def status(self) -> str:
        structure_set = self.structure_set
        if structure_set.is_replaced:
            return "Replaced"
        if self.suggestions:
            return "Ready" if self.setup and self.setup.confirmed_at else "Roles to confirm"
        if structure_set.refusal or structure_set.waiting:
            return "Refused" if structure_set.refusal else "Waiting for files"
        return (
            "Could not be read" if self.unfinished_job and self.unfinished_job.is_finished else "Being read"
        )

    @property
    def tone(self) -> str:
        return self.TONES[self.status]


class Reference(models.Model):
    """A planned dose on a case's grid. Until it has been read, it has neither a ``dose`` nor a ``refusal``."""

    case = models.ForeignKey(Case, models.PROTECT, related_name="references")
    original = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    label = models.TextField()
    plan_uid = models.TextField(blank=True)
    plan = RecordField(PlanGeometry, upgrades=[plan_with_fields], null=True)  # its beams, once they are known
    dose = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")
    refusal = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["case", "original"], name="one_reference_per_file")]

    def __str__(self) -> str:
        return f"Planned dose {self.plan.label if self.plan else self.label}"


class Setup(models.Model):
    """A case's roles, goals, linac and model. Geometries are ranked within one set-up, so any change makes another."""

    case = models.ForeignKey(Case, models.PROTECT, related_name="setups")
    choices = RecordField(tuple[RoiChoice, ...])
    goals = RecordField(tuple[Goal, ...])  # the choices with their defaults filled in
    dvh_goals = RecordField(tuple[DoseGoal, ...], default=tuple)  # as they were written
    template = models.TextField(blank=True, db_default="")  # the key of the one that they started from
    isocentre_mm = RecordField(Vector)
    machine = models.ForeignKey(Machine, models.PROTECT, null=True, related_name="+")
    # Of the fields that state none. Releases up to 0.3.0 left it blank, and predicted every energy alike.
    energy = models.TextField(blank=True, db_default="")
    release = release_field()
    version = models.ForeignKey(ModelVersion, models.PROTECT, related_name="+")
    confirmed_at = models.DateTimeField(null=True)  # none: only suggested, so that a plan could be predicted
    confirmed_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True)  # none: an archive

    class Meta:
        ordering = ["-id"]
        triggers = [
            frozen(
                "case",
                "choices",
                "goals",
                "dvh_goals",
                "template",
                "isocentre_mm",
                "machine",
                "energy",
                "version",
            )
        ]

    def __str__(self) -> str:
        return f"goals {self.pk} of dose case {self.case_id}"

    @property
    def targets(self) -> list[RoiChoice]:
        """The targets, by falling prescription."""
        targets = (each for each in self.choices if each.role == RoiRole.TARGET)
        return sorted(targets, key=lambda each: -(each.dose_gy or 0))

    def standard(self, fields: Geometry, isocentre_mm: Vector | None = None) -> Geometry:
        """Fields in the form in which they are compared: each states only how it differs from this set-up.

        ``isocentre_mm`` is that of the fields that state none, if it is not the set-up's.
        """
        standard = []
        for field in fields:
            centre_mm = rounded(field.isocentre_mm or isocentre_mm or self.isocentre_mm)
            own_mm = None if centre_mm == self.isocentre_mm else centre_mm
            energy = field.energy if self.energy not in ("", field.energy) else ""
            standard.append(replace(field, isocentre_mm=own_mm, energy=energy))
        return geometry_from(standard)

    def geometry_of(self, plan: PlanGeometry | None) -> Geometry:
        """A plan's fields in the ``standard`` form. A plan that is unknown or refused has none."""
        return self.standard(plan.fields, plan.isocentre_mm) if plan and plan.fields else ()

    @property
    def can_predict(self) -> bool:
        return self.version.status in USABLE

    @property
    def standing(self) -> str:
        """Its model's status for this case: a signature counts only for the sites that it names."""
        version = self.version
        if not self.can_predict:
            return version.status
        if version.status != ModelStatus.COMMISSIONED:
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


class DosePrediction(models.Model):
    """One beam arrangement, and its dose once the job has run."""

    setup = models.ForeignKey(Setup, models.PROTECT, related_name="predictions")
    fields = RecordField(Geometry, upgrades=[fields_from_angles])
    isocentre_mm = RecordField(Vector)  # of its first field, to a tenth of a millimetre
    machine = models.ForeignKey(Machine, models.PROTECT, null=True, related_name="+")
    mlc = models.TextField(blank=True, db_default="")
    job = models.ForeignKey(Job, models.PROTECT, null=True, related_name="+")
    # The one dose that is ranked, shown, compared and exported. Its summary says how it was scaled.
    dose = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")
    summary = RecordField(DoseSummary, null=True)
    made_with = RecordField(MadeWith, null=True)  # none: by a release up to 0.3.0
    spread = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")  # none: no networks
    disagreements = RecordField(dict[str, Disagreement], default=dict)  # by structure
    release = release_field()

    class Meta:
        ordering = ["id"]
        triggers = [_final_once("dose")]
        constraints = [
            models.UniqueConstraint(  # many fields are too long for an index
                "setup", MD5(Cast("fields", models.TextField())), "isocentre_mm", name="one_per_geometry"
            )
        ]

    def __str__(self) -> str:
        name = name_of(self.geometry)
        return name if PRESETS.get(name) == self.geometry else f"{name} (no. {self.pk})"

    def get_absolute_url(self) -> str:
        return reverse("dose:prediction", args=[self.pk])

    @property
    def geometry(self) -> Geometry:
        return self.setup.standard(self.fields, self.isocentre_mm)

    @property
    def described(self) -> str:
        return self.setup.case.described(self.geometry)

    @property
    def written(self) -> str:
        """Its fields as they are typed."""
        return written(self.geometry, self.setup.case.facts.position)

    def has_beams_of(self, plan: PlanGeometry | None) -> bool:
        return self.geometry == self.setup.geometry_of(plan)


class Search(models.Model):
    """A search for the best angles or arc spans under a set-up's goals."""

    setup = models.ForeignKey(Setup, models.PROTECT, related_name="searches")
    count = models.PositiveSmallIntegerField()
    arcs = models.BooleanField()
    job = models.ForeignKey(Job, models.PROTECT, null=True, related_name="+")
    found = RecordField(Geometry, null=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["setup", "count", "arcs"], name="one_per_search")]

    def __str__(self) -> str:
        kind = "arc" if self.arcs else "beam"
        return f"the best {kind}" if self.count == 1 else f"the best {self.count} {kind}s"


class Comparison(models.Model):
    """A predicted dose compared with a planning system's, by gamma and by mean error."""

    prediction = models.ForeignKey(DosePrediction, models.PROTECT, related_name="comparisons")
    reference = models.ForeignKey(Reference, models.PROTECT, related_name="comparisons")
    job = models.ForeignKey(Job, models.PROTECT, null=True, related_name="+")
    gamma_map = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")
    criteria = models.TextField(blank=True)
    pass_rate = models.FloatField(null=True)
    mae_gy = models.FloatField(null=True)
    bias_gy = models.FloatField(null=True)
    clipped = models.BooleanField(default=False)
    summary = RecordField(DoseSummary, null=True)  # of the reference, under the prediction's goals
    release = release_field()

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
        return ", ".join(
            str(part) for part in (case.patient, case.label, plan and f"plan {plan.label}") if part
        )


class Withdrawal(models.Model):
    """Fields that were tried on a case by mistake. Their predictions are kept, but no longer ranked."""

    case = models.ForeignKey(Case, models.PROTECT, related_name="withdrawals")
    fields = RecordField(Geometry, upgrades=[fields_from_angles])
    instead = RecordField(Geometry, upgrades=[fields_from_angles], null=True)  # what was meant, if corrected
    reason = models.TextField()
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)  # when someone asked for them again

    class Meta:
        ordering = ["id"]
        triggers = [frozen("case", "fields", "instead", "reason", "user", "at")]

    def __str__(self) -> str:
        instead = f"corrected to {self.case.described(self.instead)}" if self.instead else "withdrawn"
        return f"{self.case.described(self.fields)}, {instead}"
