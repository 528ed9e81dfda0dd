"""What cases held of their CTs becomes structure sets, and what they held of RT Plans becomes plans."""

from django.db import migrations, models
from django.utils import timezone

from ml_engine.identifiers import name_key

NOT_CHECKABLE = "an earlier release stored it for dose prediction only; send it again to have it checked"


def patient_with(apps, identifier, name):
    if not (key := name_key(identifier)):
        return None
    patients = apps.get_model("imaging", "Patient").objects
    return patients.get_or_create(key=key, defaults={"identifier": identifier.strip(), "name": name})[0]


def move_imaging(apps, schema_editor):
    for case in apps.get_model("dose", "Case").objects.select_related("patient").order_by("pk").iterator(100):
        # Today's readers take more, so whatever was refused or is not in use yet is read again.
        is_due = not case.setup_id or case.references.filter(dose=None).exists()
        case.structure_set = apps.get_model("imaging", "StructureSet").objects.create(
            patient=case.patient and patient_with(apps, case.patient.identifier, case.patient.name),
            facts=case.facts if case.anatomy_id else None,
            is_frozen=bool(case.setup_id),
            due_at=timezone.now() if is_due else None,
            **{name: getattr(case, name) for name in ("label", "file_id", "archive_id", "anatomy_id", "waiting", "refusal")},
        )
        case.suggestions = case.suggestions if case.anatomy_id else []
        case.save(update_fields=["structure_set", "suggestions"])


def move_plans(apps, schema_editor):
    for reference in apps.get_model("dose", "Reference").objects.exclude(case_plan=None).select_related("case_plan"):
        names = ("label", "doses", "gantry_deg", "isocentre_mm", "refusal", "caution")
        reference.plan = {name: getattr(reference.case_plan, name) for name in names}
        reference.save(update_fields=["plan"])
    plans = apps.get_model("plans", "Plan").objects
    for file in apps.get_model("imaging", "DicomFile").objects.filter(modality="RTPLAN").order_by("pk"):
        uids = {"frame_uid": file.frame_uid, "structure_set_uid": file.refers_to}
        if not plans.filter(original=file.original_id).update(**uids):
            plans.create(
                key=file.original_id,
                original_id=file.original_id,
                patient=patient_with(apps, file.patient_id, file.patient_name),
                label=file.label or "Unnamed plan",
                uid=file.uid,
                received_at=file.received_at,
                not_checkable=NOT_CHECKABLE,
                **uids,
            )
    if plans.exclude(original=None).exists():
        title = "Read stored plans' prescriptions and imaging after the upgrade"
        apps.get_model("jobs", "Job").objects.create(kind="plans.complete", title=title, queue="cpu")


class Migration(migrations.Migration):
    dependencies = [("dose", "0004_hand_over_dicom_files"), ("plans", "0005_imaging_and_prescriptions")]

    operations = [
        migrations.RunSQL("SET CONSTRAINTS ALL IMMEDIATE"),  # or no index could be made after rows have changed
        migrations.RemoveConstraint("case", "case_has_one_source"),
        migrations.RenameField("case", "structure_set", "file"),
        migrations.AddField(
            "case",
            "structure_set",
            models.OneToOneField("imaging.StructureSet", models.PROTECT, null=True, related_name="case"),
        ),
        migrations.RenameField("reference", "plan", "case_plan"),
        migrations.AddField("reference", "plan", models.JSONField(null=True)),
        migrations.RunPython(move_imaging),
        migrations.RunPython(move_plans),
    ]
