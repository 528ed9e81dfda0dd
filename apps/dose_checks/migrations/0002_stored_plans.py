from django.db import migrations

# The logs that are stored now were judged by their findings. Their dose may be shown, but reopens nothing.
NOTE_EARLIER_FIELDS = """
INSERT INTO dose_checks_plandose (plan_id, newest_earlier_field, cause, obstacle, no_basis)
SELECT plan_id, max(id), '', '', '' FROM deliveries_field WHERE beam_id IS NOT NULL GROUP BY plan_id
"""
# Only plans that a patient may still receive are checked, and only when nothing else is waiting.
ASK_FOR_LIVE_PLANS = """
INSERT INTO dose_checks_plandose (plan_id, recheck_asked_at, newest_earlier_field, cause, obstacle, no_basis)
SELECT plan.id, now(), 0, '', '', '' FROM plans_plan plan
WHERE plan.not_checkable = '' AND plan.structure_set_id IS NOT NULL AND coalesce(
    (SELECT max(delivered_at) > now() - interval '30 days' FROM deliveries_field WHERE plan_id = plan.id),
    plan.received_at > now() - interval '180 days'
)
ON CONFLICT (plan_id) DO UPDATE SET recheck_asked_at = excluded.recheck_asked_at
"""


class Migration(migrations.Migration):
    dependencies = [("dose_checks", "0001_initial"), ("deliveries", "0006_release")]
    operations = [migrations.RunSQL([NOTE_EARLIER_FIELDS, ASK_FOR_LIVE_PLANS], migrations.RunSQL.noop)]
