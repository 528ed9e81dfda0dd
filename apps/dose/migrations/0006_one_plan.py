import apps.core.records
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('dose', '0005_move_imaging_and_plans'),
    ]

    operations = [
        migrations.AlterField(
            model_name='case',
            name='structure_set',
            field=models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, related_name='case', to='imaging.structureset'),
        ),
        migrations.RemoveField(
            model_name='case',
            name='file',
        ),
        migrations.RemoveField(
            model_name='reference',
            name='case_plan',
        ),
        migrations.RemoveField(
            model_name='case',
            name='anatomy',
        ),
        migrations.RemoveField(
            model_name='case',
            name='archive',
        ),
        migrations.RemoveField(
            model_name='case',
            name='due_at',
        ),
        migrations.RemoveField(
            model_name='case',
            name='facts',
        ),
        migrations.RemoveField(
            model_name='case',
            name='label',
        ),
        migrations.RemoveField(
            model_name='case',
            name='patient',
        ),
        migrations.RemoveField(
            model_name='case',
            name='refusal',
        ),
        migrations.RemoveField(
            model_name='case',
            name='waiting',
        ),
        migrations.AddField(
            model_name='comparison',
            name='release',
            field=models.CharField(db_default='0.1.0', default=apps.core.records.this_release, editable=False, max_length=20),
        ),
        migrations.AddField(
            model_name='doseprediction',
            name='release',
            field=models.CharField(db_default='0.1.0', default=apps.core.records.this_release, editable=False, max_length=20),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name='doseprediction',
            trigger=pgtrigger.compiler.Trigger(name='never_rewritten', sql=pgtrigger.compiler.UpsertTriggerSql(condition='WHEN (OLD."dose_id" IS NOT NULL)', func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;", hash='8d6d5ded8f8affe9fec0a2f9b0f6cb8c72928d2f', operation='UPDATE OR DELETE', pgid='pgtrigger_never_rewritten_cc6c5', table='dose_doseprediction', when='BEFORE')),
        ),
        migrations.DeleteModel(
            name='CasePlan',
        ),
        migrations.SeparateDatabaseAndState(state_operations=[migrations.DeleteModel('DicomFile')]),
    ]
