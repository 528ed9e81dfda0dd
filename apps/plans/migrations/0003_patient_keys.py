"""Keys now disregard inner spacing and how Unicode spells a letter."""

from django.db import migrations

from ml_engine.identifiers import name_key


def rekey(apps, schema_editor):
    Patient, Plan = (apps.get_model("plans", name) for name in ("Patient", "Plan"))
    for pk, key in list(Patient.objects.order_by("pk").values_list("pk", "key")):
        if (new := name_key(key)) == key:
            continue
        if same := Patient.objects.filter(key=new).first():
            Plan.objects.filter(patient=pk).update(patient=same)
        else:
            Patient.objects.filter(pk=pk).update(key=new)


class Migration(migrations.Migration):
    dependencies = [("plans", "0002_verification_and_fraction_groups")]
    operations = [migrations.RunPython(rekey)]
