from django.db import migrations

# Sealing waits for the commit: a lock taken mid-transaction deadlocks, and without one links break.
SEAL = """
CREATE FUNCTION audit_seal() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$
DECLARE
    place bigint;
    previous text;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('audit_seal', 0));
    SELECT sequence, digest INTO place, previous FROM audit_link ORDER BY sequence DESC LIMIT 1;
    place := coalesce(place, 0) + 1;
    INSERT INTO audit_link (sequence, entry_id, digest) VALUES (place, NEW.id, encode(sha256(convert_to(
        coalesce(previous, '') || jsonb_build_array(
            place, NEW.id, NEW.at AT TIME ZONE 'UTC', NEW.actor, NEW.action, NEW.summary,
            NEW.reason, NEW.patient, NEW.subject, NEW.page, NEW.details
        )::text, 'UTF8')), 'hex'));
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION audit_seal() FROM PUBLIC;

CREATE CONSTRAINT TRIGGER seal AFTER INSERT ON audit_entry
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION audit_seal();

CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only';
END $$;
"""
GUARD = """
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {}
FOR EACH STATEMENT EXECUTE FUNCTION audit_refuse();
"""


class Migration(migrations.Migration):
    dependencies = [("audit", "0001_initial")]
    operations = [
        migrations.RunSQL([SEAL, *(GUARD.format(f"audit_{table}") for table in ("entry", "link", "signature"))])
    ]
