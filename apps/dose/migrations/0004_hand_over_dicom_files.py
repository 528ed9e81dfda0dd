import pgtrigger.migrations
from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("dose", "0003_series_index")]

    operations = [
        pgtrigger.migrations.RemoveTrigger("dicomfile", "append_only"),
        migrations.RemoveIndex("dicomfile", "dose_file_uid"),
        migrations.AlterModelTable("dicomfile", "imaging_dicomfile"),
        pgtrigger.migrations.RemoveTrigger("prediction", "never_rewritten"),
        migrations.RenameModel("Prediction", "DosePrediction"),
    ]
