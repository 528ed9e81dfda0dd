from django.db import migrations
from django.utils import timezone


def revoke(apps, schema_editor):
    """Or switching their owners on again would bring these tokens back."""
    tokens = apps.get_model("api", "Token").objects.filter(user__is_active=False, revoked_at=None)
    tokens.update(revoked_at=timezone.now())


class Migration(migrations.Migration):
    dependencies = [("api", "0001_initial")]
    operations = [migrations.RunPython(revoke, migrations.RunPython.noop)]
