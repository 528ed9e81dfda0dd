from django.db import migrations

# Release 0.1.0 remembered a file of no known kind, such as a gzipped log, without naming it anywhere.
# Once forgotten, the next run reads it or lists it as skipped.
FORGET = """
DELETE FROM intake_seenfile seen
WHERE (seen.folder_id, seen.name) IN (
    SELECT folder_id, name FROM intake_seenfile
    EXCEPT SELECT folder_id, name FROM intake_arrival
    EXCEPT SELECT folder_id, jsonb_object_keys(files) FROM intake_arrival
)
"""


class Migration(migrations.Migration):
    dependencies = [("intake", "0002_archives_and_withdrawn_folders")]

    operations = [migrations.RunSQL(FORGET, migrations.RunSQL.noop)]
