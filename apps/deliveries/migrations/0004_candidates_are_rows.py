from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("deliveries", "0003_fill_shapes_and_candidates")]
    operations = [migrations.RemoveField(model_name="fielddetail", name="candidates")]
