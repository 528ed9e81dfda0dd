from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("intake", "0003_read_passed_over_files")]
    operations = [migrations.AddIndex("arrival", models.Index(fields=["kind", "-id"], name="arrival_kind"))]
