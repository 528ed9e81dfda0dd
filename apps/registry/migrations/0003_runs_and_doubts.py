"""Bring the three kinds of training run into one table, and find the doubts that no signature has ended."""

from contextlib import suppress

from django.conf import settings
from django.db import migrations

STILL_IN_DOUBT = "It was put in shadow while suspended, and only a signature ends a doubt."


def _move_checkpoints(old, run):
    work = settings.DATA_DIR / "work"
    with suppress(OSError):  # most runs have none left, and one that loses them only starts again
        if (work / old).is_dir():
            (work / "training").mkdir(exist_ok=True)
            (work / old).rename(work / "training" / str(run.pk))


def gather_runs(apps, schema_editor):
    Run, Job = apps.get_model("registry", "Run"), apps.get_model("jobs", "Job")

    # These keep their numbers, which their models' names and the audit trail quote.
    options = ("device", "criteria", "limit_percent", "sensitivity_percent", "recipe", "use_mu")
    kept = ("id", "requested_by_id", "created_at", "job_id", "curves", "version_id")
    for old in apps.get_model("predictions", "TrainingRun").objects.order_by("pk"):
        run = Run.objects.create(
            task="gpr",
            stored_options={name: getattr(old, name) for name in options},
            **{name: getattr(old, name) for name in kept},
        )
        _move_checkpoints(f"passing-rates/{old.pk}", run)
    schema_editor.execute("SELECT setval(pg_get_serial_sequence('registry_run', 'id'), max(id)) FROM registry_run")

    def add(task, job, version_id, options):
        began = {"job_id": job.pk, "requested_by_id": job.requested_by_id, "created_at": job.created_at} if job else {}
        run = Run.objects.create(task=task, stored_options=options, version_id=version_id, **began)
        if job:
            Job.objects.filter(pk=job.pk).update(arguments={"run_id": run.pk})
        return run

    for old in apps.get_model("dose", "Training").objects.order_by("pk"):
        examples = sorted(old.examples.values_list("pk", flat=True))
        options = {"name": old.name, "base": old.base_id, "examples": examples, "steps": old.steps}
        run = add("dose", old.job, old.version_id, options | {"simulated": old.simulated})
        _move_checkpoints(f"dose-training-{old.pk}", run)
    for job in list(Job.objects.filter(kind="scans.train").order_by("pk")):
        add("deconvolution", job, (job.result or {}).get("model"), job.arguments)


def find_doubts(apps, schema_editor):
    for version in apps.get_model("registry", "ModelVersion").objects.all():
        last = version.transitions.filter(status__in=["commissioned", "suspended"]).order_by("pk").last()
        if not last or last.status != "suspended":
            continue
        if version.status == "shadow":
            version.status = "suspended"
            version.transitions.create(status="suspended", reason=STILL_IN_DOUBT, scope=version.scope)
            apps.get_model("audit", "Entry").objects.create(
                actor="(system)",
                action="model.suspended",
                summary=f"Suspended: {version.name} {version.sha256[:8]}",
                reason=STILL_IN_DOUBT,
                subject=f"registry.modelversion:{version.pk}",
                page=f"/models/{version.pk}/",
            )
        version.doubt_id, version.concerns = last.pk, [] if last.user_id else [last.reason]  # until its first watch
        version.save(update_fields=["status", "doubt", "concerns"])

    # An older model may have been clearing plans in a doubted one's place.
    if apps.get_model("registry", "ModelVersion").objects.filter(task="gpr", doubt__isnull=False).exists():
        apps.get_model("jobs", "Job").objects.create(
            kind="review.refresh_open", title="Check open plans against new limits or models", queue="cpu"
        )


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0002_one_lifecycle"),
        ("predictions", "0002_training_run"),
        ("dose", "0001_initial"),
    ]
    operations = [migrations.RunPython(gather_runs), migrations.RunPython(find_doubts)]
