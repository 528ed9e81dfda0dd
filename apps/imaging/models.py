from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.core.db import append_only
from apps.core.records import RecordField
from apps.files.models import StoredFile
from apps.files.services import read
from apps.jobs.models import Job
from ml_engine.identifiers import name_key
from ml_engine.patient.anatomy import Scanner
from ml_engine.patient.grid import Grid

if TYPE_CHECKING:
    from ml_engine.formats.dicom_headers import DicomHeader

LATE_SLICES = "More CT slices arrived after the case was set up, and are not part of it."


class Patient(models.Model):
    identifier = models.TextField("patient ID")
    key = models.TextField(unique=True)  # see key_for
    name = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"{self.shown_name} ({self.identifier})" if self.shown_name else self.identifier

    def get_absolute_url(self) -> str:
        return reverse("review:patient", args=[self.pk])

    @property
    def shown_name(self) -> str:
        return ", ".join(filter(None, self.name.split("^")))  # DICOM's family^given

    @staticmethod
    def key_for(identifier: str) -> str:
        """A patient ID in the form in which it is compared, since systems differ in letter case and spacing."""
        return name_key(identifier)


class DicomFile(models.Model):
    """A CT slice, structure set or dose, kept from the moment it arrives. See ``DicomHeader``."""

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
    image_uids = RecordField(tuple[str, ...], default=tuple)
    summation = models.TextField(blank=True, db_default="")
    received_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        ordering = ["id"]
        triggers = append_only()
        indexes = [models.Index(fields=["uid"], name="imaging_file_uid", condition=~models.Q(modality="CT"))]

    def __str__(self) -> str:
        return f"{self.modality} file {self.pk}"

    @property
    def header(self) -> "DicomHeader":
        from ml_engine.formats.dicom_headers import DicomHeader

        return DicomHeader(**{name: getattr(self, name) for name in DicomHeader.__dataclass_fields__})


class PlannedDose(DicomFile):
    """An RT Dose. ``refers_to`` is its plan's UID. Find them with ``selectors.doses_of``."""

    class Meta:
        proxy = True

    @property
    def summed_over(self) -> str:
        """Its ``summation``, which release 0.1.0 left in the file."""
        from ml_engine.formats.dicom_headers import identify

        return self.summation or identify(read(self.original_id)).summation


@dataclass(frozen=True)
class AnatomyFacts:
    """What pages need of an anatomy, without loading it."""

    grid: Grid
    shown: list[list[int]]  # the viewer's start, stop and step along each axis
    position: str
    identity: dict[str, str]
    notes: tuple[str, ...]
    volumes_cc: dict[str, float]
    ct_sha256: str
    slices: list[int]  # the DicomFiles of its CT
    has_contours: bool = False  # release 0.1.0 kept only masks, and an archive has nothing else
    scanner: Scanner | None = None  # none for an archive, and where an earlier release read it
    pictures: str = ""  # a stored file: see ``pictures.pictures_of``


class StructureSet(models.Model):
    """An RT Structure Set with the CT that it was drawn on, or the CT and masks of a case archive."""

    label = models.TextField()
    patient = models.ForeignKey(Patient, models.PROTECT, null=True, related_name="structure_sets")
    file = models.ForeignKey(DicomFile, models.PROTECT, null=True, related_name="+")
    archive = models.OneToOneField(StoredFile, models.PROTECT, null=True, related_name="+")
    waiting = models.TextField(blank=True)  # for which files
    refusal = models.TextField(blank=True)
    due_at = models.DateTimeField(null=True, db_index=True)  # when its CT will count as complete
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")  # its latest reading
    anatomy = models.ForeignKey(StoredFile, models.PROTECT, null=True, related_name="+")
    facts = RecordField(AnatomyFacts, null=True)
    # Results rest on its anatomy, so that never changes. Reading it again makes a row that replaces it.
    is_frozen = models.BooleanField(default=False)
    replaces = models.OneToOneField("self", models.PROTECT, null=True, related_name="replacement")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(file=None) ^ models.Q(archive=None), name="structure_set_has_one_source"
            )
        ]

    def __str__(self) -> str:
        return f"structure set {self.pk}"

    @property
    def patient_identifier(self) -> str:
        return self.patient.identifier if self.patient else ""

    @property
    def known(self) -> AnatomyFacts:
        """Its ``facts``, for callers that know that it has been read."""
        assert self.facts
        return self.facts

    @property
    def is_replaced(self) -> bool:
        return hasattr(self, "replacement")

    @property
    def lacks_contours(self) -> bool:
        return bool(self.file_id and self.facts and not self.facts.has_contours)

    @property
    def is_outdated(self) -> bool:
        """Whether reading it again would give another anatomy."""
        return (
            self.is_frozen
            and not self.is_replaced
            and (self.lacks_contours or LATE_SLICES in self.known.notes)
        )
