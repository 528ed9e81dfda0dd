from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only
from apps.core.records import RecordField
from apps.files.models import StoredFile
from apps.imaging.models import DicomFile, Patient, PlannedDose, StructureSet
from apps.machines.models import Machine, technique_choices
from ml_engine.delivery.complexity import Complexity
from ml_engine.delivery.leaf_speed import LeafSpeed
from ml_engine.delivery.matching import BeamSignature
from ml_engine.delivery.treatment_record import RecordedBeam
from ml_engine.patient.roles import StatedDose


class CheckablePlans(models.Manager["Plan"]):
    def get_queryset(self) -> models.QuerySet["Plan"]:
        return super().get_queryset().filter(not_checkable="")


class Plan(models.Model):
    """A DICOM RT Plan; or, until it arrives, a stand-in without beams that gathers the logs which name it."""

    patient = models.ForeignKey(Patient, models.PROTECT, null=True, related_name="plans")
    label = models.TextField("plan")
    uid = models.TextField("UID", blank=True, db_index=True)
    machine = models.ForeignKey(Machine, models.PROTECT, null=True, related_name="plans")
    fractions = models.PositiveIntegerField(null=True)
    original = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")  # none: a stand-in
    key = models.CharField(max_length=64, unique=True)  # a hash of what makes it this plan and no other
    # The plan that a stand-in turned out to be. Its measurements then count for that plan.
    merged_into = models.ForeignKey("self", models.PROTECT, null=True, related_name="stand_ins")
    # A copy for a phantom, the plans that it says it verifies, and the one of those that is stored.
    is_verification = models.BooleanField(default=False)
    verified_uids = ArrayField(models.TextField(), default=list)
    verifies = models.ForeignKey("self", models.PROTECT, null=True, related_name="verifications")
    incomplete = models.TextField(blank=True)  # which treatment beams could not be read, and why
    planned_on = models.DateField(null=True)  # as the RT Plan has it
    received_at = models.DateTimeField("received", default=timezone.now)
    # Why it has no beams to check, such as for want of MU. Only dose prediction can use such a plan.
    not_checkable = models.TextField(blank=True, db_default="")
    frame_uid = models.TextField(blank=True, db_default="", db_index=True)
    structure_set_uid = models.TextField(blank=True, db_default="", db_index=True)
    patient_position = models.TextField(blank=True, db_default="")  # unless its beams differ in it
    prescriptions = RecordField(tuple[StatedDose, ...], null=True)  # and organ limits; none: not read
    approval = models.TextField(blank=True, db_default="")
    intent = models.TextField(blank=True, db_default="")
    structure_set = models.ForeignKey(StructureSet, models.PROTECT, null=True, related_name="plans")
    planned_dose = models.ForeignKey(PlannedDose, models.PROTECT, null=True, related_name="plans")
    leaf_speed = RecordField(LeafSpeed, null=True)  # of its most demanding beam; none: not worked out
    # Of its beam with the most MU, for the trends.
    main_technique = models.CharField(max_length=20, blank=True, db_default="")
    main_energy = models.TextField(blank=True, db_default="")

    # Leaving the others out by default keeps them from every list, link and decision.
    objects = CheckablePlans()
    with_uncheckable = models.Manager["Plan"]()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"plan {self.label}"

    def get_absolute_url(self) -> str:
        return reverse("review:plan", args=[self.pk])

    @property
    def is_stand_in(self) -> bool:
        return self.original_id is None

    @property
    def counts_for(self) -> "Plan | None":
        """The other plan that its results are about, if there is one."""
        return self.merged_into or self.verifies

    @property
    def patient_identifier(self) -> str:
        return self.patient.identifier if self.patient else ""

    def was_made_on(self, structures: DicomFile) -> bool:
        """Whether it names this structure set or, naming none, shares its frame. Patients are not compared."""
        if self.structure_set_uid:
            return self.structure_set_uid == structures.uid and self.frame_uid in ("", structures.frame_uid)
        return self.frame_uid == structures.frame_uid


class Beam(models.Model):
    """One treatment beam of a stored RT Plan. Its control points stay in the file: see ``selectors.planned``."""

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="beams")
    number = models.IntegerField()
    name = models.TextField(blank=True)
    mu = models.FloatField("MU")
    energy = models.TextField(blank=True)
    technique = models.CharField(max_length=20, choices=technique_choices)
    machine_name = models.TextField(blank=True)  # as the plan has it
    fraction_group = models.IntegerField(default=1)
    other_groups = ArrayField(models.IntegerField(), default=list)  # further fraction groups that give it
    course_mu = models.FloatField(null=True)  # over all its fractions, if the plan says how many
    complexity = RecordField(Complexity, default=dict)
    signature = RecordField(BeamSignature)  # its geometry in brief, to match logs against
    model_input = models.BinaryField(null=True)  # for the passing-rate network; none when it cannot be scored
    not_scorable = models.TextField(blank=True)  # why not

    class Meta:
        ordering = ["plan_id", "number"]
        triggers = append_only()
        constraints = [models.UniqueConstraint(fields=["plan", "number"], name="one_beam_per_number")]

    def __str__(self) -> str:
        return f"beam {self.number} {self.name}".strip()

    @property
    def fraction_groups(self) -> list[int]:
        return [self.fraction_group, *self.other_groups]


class TreatmentRecord(models.Model):
    """A DICOM RT Treatment Record. It finds its plan by UID and patient, whichever of them arrives first."""

    key = models.CharField(max_length=64, unique=True)  # a hash of what it says
    uid = models.TextField("UID")
    original = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    patient = models.ForeignKey(Patient, models.PROTECT, null=True, related_name="+")
    plan_uid = models.TextField("plan UID")
    machine_name = models.TextField("machine", blank=True)
    # Its beams' times are the clinic's clock's, unless the record gives a zone. A summary has no beams.
    beams = RecordField(tuple[RecordedBeam, ...])
    first_treatment_on = models.DateField(null=True)  # as a summary states it
    fractions_delivered = models.PositiveIntegerField(null=True)  # likewise
    received_at = models.DateTimeField("received", default=timezone.now, db_index=True)

    class Meta:
        ordering = ["id"]
        triggers = append_only()
        indexes = [models.Index(fields=["plan_uid", "patient"], name="record_by_plan")]

    def __str__(self) -> str:
        return f"treatment record {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("policy:record", args=[self.pk])

    @property
    def summary(self) -> str:
        if self.beams:
            number = self.beams[0].fraction_number
            return f"{f'Fraction {number}' if number else 'A fraction'}, on {self.beams[0].at.date()}"
        if self.first_treatment_on:
            return f"First treated on {self.first_treatment_on}"
        return "No treatment beam was given"
