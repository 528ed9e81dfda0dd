"""Keys now disregard inner spacing and how Unicode spells a letter. The IDs stay as they were given."""

from django.db import migrations

from ml_engine.identifiers import name_key


def rekey(apps, schema_editor):
    for model in (apps.get_model("measurements", name) for name in ("Measurement", "Image")):
        keys = model.objects.order_by().values_list("patient_key", flat=True).distinct()
        if changed := [key for key in keys if name_key(key) != key]:
            schema_editor.execute("SET CONSTRAINTS ALL IMMEDIATE")
            schema_editor.execute(f"ALTER TABLE {model._meta.db_table} DISABLE TRIGGER USER")
            for key in changed:
                model.objects.filter(patient_key=key).update(patient_key=name_key(key))
            schema_editor.execute(f"ALTER TABLE {model._meta.db_table} ENABLE TRIGGER USER")


class Migration(migrations.Migration):
    dependencies = [("measurements", "0003_lenient_analyses_and_undone_imports")]
    operations = [migrations.RunPython(rekey)]
