from django.db import migrations


def queue_the_gathering(apps, schema_editor):
    """It needs today's rules, so a worker does it once every table is ready."""
    if apps.get_model("deliveries", "Field").objects.filter(verdict__in=["action", "tolerance"]).exists():
        title = "Gather the last month's faults into incidents"
        apps.get_model("jobs", "Job").objects.create(kind="incidents.gather_recent", title=title, queue="cpu")


class Migration(migrations.Migration):
    dependencies = [("incidents", "0001_initial"), ("jobs", "0002_standby_and_reported_at")]
    operations = [migrations.RunPython(queue_the_gathering)]
