from django.db import migrations


def mark_for_checking(apps, schema_editor):
    """Files that were left out become withdrawn. The others have to be compared with today's reading."""
    files = apps.get_model("scans", "ScanFile").objects
    for file in files.filter(answers__left_out=True):
        del file.answers["left_out"]
        file.withdrawal = "Left out before a reason was asked for."
        file.save(update_fields=["answers", "withdrawal"])
    files.filter(withdrawal="").update(differences=None)


class Migration(migrations.Migration):
    dependencies = [("scans", "0003_moves_and_rereading")]

    operations = [migrations.RunPython(mark_for_checking)]
