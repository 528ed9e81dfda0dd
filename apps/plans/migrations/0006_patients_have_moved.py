from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("plans", "0005_imaging_and_prescriptions"), ("dose", "0006_one_plan")]

    operations = [migrations.SeparateDatabaseAndState(state_operations=[migrations.DeleteModel("Patient")])]
