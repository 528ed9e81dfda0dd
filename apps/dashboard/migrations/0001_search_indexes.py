"""Indexes for "contains" searches of the two largest tables of text.

They are not in the models, since pg_trgm is an optional part of PostgreSQL. A server without it must still upgrade:
its searches find the same rows, only more slowly.
"""

from django.db import migrations

INDEXES = """
DO $$ BEGIN
    CREATE EXTENSION IF NOT EXISTS pg_trgm;
    CREATE INDEX arrival_name_contains ON intake_arrival USING gin (upper(name) gin_trgm_ops);
    CREATE INDEX entry_words_contain ON audit_entry USING gin (upper(summary) gin_trgm_ops, upper(reason) gin_trgm_ops);
EXCEPTION WHEN feature_not_supported OR undefined_file OR undefined_object OR insufficient_privilege THEN
    RAISE NOTICE 'Searches go without an index: %', SQLERRM;
END $$
"""


class Migration(migrations.Migration):
    dependencies = [("intake", "0001_initial"), ("audit", "0001_initial")]
    operations = [migrations.RunSQL([INDEXES], ["DROP INDEX IF EXISTS arrival_name_contains, entry_words_contain"])]
