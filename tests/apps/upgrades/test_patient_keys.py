"""Release 0.1.0 kept no-break spaces and decomposed accents in patients' keys."""

from importlib import import_module

from django.apps import apps
from django.db import connection

from apps.measurements.models import Measurement
from qaplatform.launcher.installation import as_owner
from tests.apps.trends.rows import Records, noon


def test_a_stored_results_key_is_spelled_anew_and_stays_frozen(transactional_db, machine):
    old = "zoe\u0308\u00a01"
    row = Records(machine).measure(noon(0), 99, patient_identifier=old, patient_key=old)
    with as_owner(), connection.schema_editor() as editor:
        import_module("apps.measurements.migrations.0004_patient_keys").rekey(apps, editor)
    assert Measurement.objects.values_list("patient_identifier", "patient_key").get(pk=row.pk) == (
        old,
        "zoë 1",
    )
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_trigger WHERE tgenabled = 'D'")
        assert cursor.fetchone() == (0,)
