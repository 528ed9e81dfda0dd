from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("plans", "0003_patient_keys"), ("dose", "0004_hand_over_dicom_files")]

    operations = [migrations.AlterModelTable("patient", "imaging_patient")]
