from django.db import migrations


def queue_the_checks(apps, schema_editor):
    """They need today's readers and rules, so workers run them once every table is ready."""
    if apps.get_model("files", "StoredFile").objects.exists():
        for kind, title in (
            ("upgrades.catch_up", "Weigh stored plans again after the upgrade"),
            ("upgrades.reread", "Read stored files again after the upgrade"),
        ):
            apps.get_model("jobs", "Job").objects.create(kind=kind, title=title, queue="cpu")


class Migration(migrations.Migration):
    dependencies = [("upgrades", "0001_initial"), ("jobs", "0002_standby_and_reported_at")]
    operations = [migrations.RunPython(queue_the_checks)]
