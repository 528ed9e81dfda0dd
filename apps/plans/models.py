from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only
from apps.files.models import StoredFile
from apps.machines.models import Machine, technique_choices
from ml_engine.identifiers import name_key


class Patient(models.Model):
    identifier = models.TextField("patient ID")
    key = models.TextField(unique=True)  # see key_for
    name = models.TextField(blank=True)

    def __str__(self) -> str:
        name = ", ".join(filter(None, self.name.split("^")))  # DICOM's family^given
        return f"{name} ({self.identifier})" if name else self.identifier

    @staticmethod
    def key_for(identifier: str) -> str:
        """Systems differ in the letter case and spacing of one and the same ID."""
        return name_key(identifier)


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


class Beam(models.Model):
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
    complexity = models.JSONField(default=dict)
    signature = models.JSONField(default=dict)  # its geometry in brief, to match logs against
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
