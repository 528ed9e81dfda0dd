from dataclasses import dataclass

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only, frozen
from apps.core.records import RecordField, release_field
from apps.files.models import StoredFile
from apps.imaging.models import AnatomyFacts
from apps.jobs.models import Job
from apps.machines.models import Machine, technique_choices
from apps.plans.models import Plan
from ml_engine.dose_check.delivered_results import (
    CourseBasis,
    CourseDose,
    DeliveredLimits,
    Effect,
    FractionDose,
)
from ml_engine.dose_check.results import PlanCheck
from ml_engine.patient.grid import Grid
from ml_engine.planning.dvh_goals import DoseGoal


class GoalSet(models.Model):
    """The clinic's DVH goals. The newest row is the one in force."""

    goals = RecordField(tuple[DoseGoal, ...])
    reason = models.TextField()
    set_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    set_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-id"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"DVH goals {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("dose_checks:goals")

    @property
    def text(self) -> str:
        return "\n".join(map(str, self.goals))


@dataclass(frozen=True)
class Inputs:
    """All that a recalculation depends on, apart from the plan's own beams. A change in any makes a new one."""

    beams: str  # a hash of its beam models
    prescriptions: str  # a hash
    anatomy: str = ""  # a stored file; none for the water cylinder
    planned_dose: str = ""  # a hash of its values, however many files they came in
    calibration: str = ""  # a hash of the CT calibration


@dataclass(frozen=True)
class BeamUsed:
    """The beam model of one energy, as it stood when a check was made."""

    energy: str
    name: str
    version_id: int | None  # none for a generic beam
    verifies: bool


@dataclass(frozen=True)
class Volumes:
    """Stored volumes on one grid, by name."""

    grid: Grid
    files: dict[str, str]


class Basis(models.Model):
    """A plan recalculated once, and made ready for its fractions' logs.

    It names its anatomy's own file, so the structure set need not be frozen and still follows its CT.
    """

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="+")
    inputs = RecordField(Inputs)
    facts = RecordField(AnatomyFacts, null=True)  # none for the water cylinder
    prepared = models.ForeignKey(StoredFile, models.PROTECT, related_name="+")
    sampled = RecordField(CourseBasis)
    at = models.DateTimeField(default=timezone.now)
    release = release_field()

    class Meta:
        triggers = append_only()

    def __str__(self) -> str:
        return f"basis {self.pk}"


class CheckVerdict(models.TextChoices):
    ACTION = "action", "Failed"
    TOLERANCE = "tolerance", "Out of tolerance"
    UNVERIFIED = "unverified", "Not verified"
    PASSED = "passed", "Passed"


class DoseCheck(models.Model):
    """A plan's recalculated dose, held against the planning system's."""

    TONES = {"action": "bad", "tolerance": "warn", "unverified": "unknown", "passed": "good"}

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="dose_checks")
    machine = models.ForeignKey(Machine, models.PROTECT, null=True, related_name="+", db_index=False)
    technique = models.CharField(max_length=20, choices=technique_choices)  # of the beam with the most MU
    energy = models.TextField()  # of the same beam
    basis = models.ForeignKey(Basis, models.PROTECT, related_name="checks")
    inputs = RecordField(Inputs)  # its basis's, which is too large to load for each plan of a list
    beams = RecordField(tuple[BeamUsed, ...])
    goal_set = models.ForeignKey(GoalSet, models.PROTECT, null=True, related_name="+")
    why = models.TextField(blank=True)  # what had changed since the plan's previous check
    at = models.DateTimeField("checked", default=timezone.now, db_index=True)

    verdict = models.CharField("result", max_length=15, choices=CheckVerdict)
    sentence = models.TextField()
    is_commissioned = models.BooleanField("commissioned beam")
    target_difference_percent = models.FloatField("target mean (%)", null=True)  # the worst target's
    gamma_pass_rate = models.FloatField("gamma (%)", null=True)
    gamma_criteria = models.TextField()
    gap_sensitivity_percent = models.FloatField("leaf-gap sensitivity (%)", null=True)
    result = RecordField(PlanCheck)
    volumes = RecordField(Volumes)  # planned, recalculated and gamma
    release = release_field()

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["machine", "at"])]
        triggers = append_only()

    def __str__(self) -> str:
        return f"dose check {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("dose_checks:check", args=[self.pk])

    @property
    def tone(self) -> str:
        return self.TONES[self.verdict]

    @property
    def is_failure(self) -> bool:
        return self.verdict == CheckVerdict.ACTION

    @property
    def is_generic(self) -> bool:
        """Whether only shipped beams calculated it."""
        return not any(one.version_id for one in self.beams)


class DeliveredVerdict(models.TextChoices):
    ACTION = "action", "Action level"
    TOLERANCE = "tolerance", "Out of tolerance"
    NOT_ASSESSED = "not_assessed", "Not assessed"
    WITHIN = "within", "Within tolerance"


class DeliveredDose(models.Model):
    """What one fraction's logs did to the dose. A beam that was repeated in the same visit counts in it."""

    class State(models.TextChoices):
        CURRENT = "current"
        OUTDATED = "outdated"  # another row says all that it said, or later logs explained it
        TAKEN_AWAY = "taken_away"  # a failure that nothing explained, which the plan still answers for

    TONES = {"action": "bad", "tolerance": "warn", "not_assessed": "unknown", "within": "good"}

    plan = models.ForeignKey(Plan, models.PROTECT, related_name="delivered_doses")
    machine = models.ForeignKey(Machine, models.PROTECT, related_name="+", db_index=False)
    technique = models.CharField(max_length=20, choices=technique_choices)  # of the beam with the most MU
    energy = models.TextField()  # of the same beam
    basis = models.ForeignKey(Basis, models.PROTECT, related_name="fractions")
    key = models.CharField(max_length=64)  # a hash of its fields as they were analysed
    field_ids = ArrayField(models.BigIntegerField())
    revisions = ArrayField(models.IntegerField())  # of those fields
    # A late log can renumber a fraction, and a correction of the time zone can move it.
    number = models.PositiveIntegerField("fraction")
    at = models.DateTimeField("delivered")
    state = models.CharField(max_length=10, choices=State, default=State.CURRENT)
    is_of_a_course = models.BooleanField()  # a patient receives its plan, and not a phantom
    is_irregular = models.BooleanField()  # a beam was missed or repeated
    is_from_before = models.BooleanField()  # its logs were stored, and judged, before dose was calculated

    verdict = models.CharField("result", max_length=15, choices=DeliveredVerdict)
    sentence = models.TextField()
    is_commissioned = models.BooleanField("commissioned beam")
    in_water = models.BooleanField()
    target_percent = models.FloatField("target mean (%)", null=True)
    worst_percent = models.FloatField("largest change (%)", null=True)
    effect = RecordField(Effect, null=True)  # none, like the record, where it could not be calculated
    field_effects = RecordField(dict[int, Effect], default=dict)  # of the fields with findings, by id
    limits = RecordField(DeliveredLimits)
    record = RecordField(FractionDose, null=True)
    calculated_at = models.DateTimeField(default=timezone.now)
    release = release_field()

    # Only once someone has asked to see its 3D dose.
    volumes = RecordField(Volumes, null=True)  # planned and delivered
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")

    class Meta:
        ordering = ["plan_id", "number", "id"]
        indexes = [
            models.Index(fields=["machine", "at"]),
            models.Index(fields=["at"]),
        ]
        triggers = [frozen("plan", "basis", "key", "verdict", "sentence", "effect", "limits", "record")]

    def __str__(self) -> str:
        return f"delivered dose {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("dose_checks:fraction", args=[self.pk])

    @property
    def tone(self) -> str:
        return self.TONES[self.verdict]

    @property
    def is_failure(self) -> bool:
        return self.verdict == DeliveredVerdict.ACTION

    @property
    def is_current(self) -> bool:
        return self.state == self.State.CURRENT


class Cause(models.TextChoices):
    """Why a plan has no dose check that verifies it."""

    NO_PLAN = "no_plan"
    NO_CT = "no_ct"
    NO_DOSE = "no_dose"
    NO_BEAM = "no_beam"
    REFUSED = "refused"
    NOT_RUN = "not_run"
    CRASHED = "crashed"


ASKED = ("check_asked_at", "fractions_asked_at", "recheck_asked_at")  # in the order in which they are served
IS_DUE = models.Q(*((f"{column}__isnull", False) for column in ASKED), _connector=models.Q.OR)


class PlanDose(models.Model):
    """Which of a plan's results are in force, and what is still to be calculated."""

    plan = models.OneToOneField(Plan, models.PROTECT, primary_key=True, related_name="dose")
    check_asked_at = models.DateTimeField(null=True)  # one of its pieces arrived
    fractions_asked_at = models.DateTimeField(null=True)  # its fields changed
    recheck_asked_at = models.DateTimeField(null=True)  # a beam model or CT calibration changed
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    logs_due_at = models.DateTimeField(null=True, db_index=True)  # a beam that has no log by then was missed
    newest_earlier_field = models.BigIntegerField(default=0)  # when the upgrade brought dose checks

    current_check = models.OneToOneField(DoseCheck, models.PROTECT, null=True, related_name="current_for")
    cause = models.CharField(max_length=10, choices=Cause, blank=True)  # why there is no check
    obstacle = models.TextField(blank=True)  # the same in a sentence
    basis = models.ForeignKey(Basis, models.PROTECT, null=True, related_name="+")
    no_basis = models.TextField(blank=True)  # why its fractions cannot be calculated
    course = RecordField(CourseDose, null=True)  # after its latest fraction

    class Meta:
        indexes = [models.Index(fields=ASKED, name="plan_dose_due", condition=IS_DUE)]

    def __str__(self) -> str:
        return f"dose of plan {self.pk}"
