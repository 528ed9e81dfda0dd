from django.db import migrations

FILL = """
UPDATE plans_plan plan SET main_technique = main.technique, main_energy = main.energy
FROM (
    SELECT DISTINCT ON (plan_id) plan_id, technique, energy FROM plans_beam ORDER BY plan_id, mu DESC, number
) main
WHERE main.plan_id = plan.id
"""


class Migration(migrations.Migration):
    dependencies = [("plans", "0008_treatment_records")]
    operations = [migrations.RunSQL(FILL, migrations.RunSQL.noop)]
