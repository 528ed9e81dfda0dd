"""The tables of patients and DICOM files exist already, and have been renamed for this app."""

import django.db.models.deletion
import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('files', '0001_initial'),
        ('plans', '0004_hand_over_patients'),
        ('jobs', '0002_standby_and_reported_at'),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(state_operations=[
            migrations.CreateModel(
                name='Patient',
                fields=[
                    ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                    ('identifier', models.TextField(verbose_name='patient ID')),
                    ('key', models.TextField(unique=True)),
                    ('name', models.TextField(blank=True)),
                ],
            ),
            migrations.CreateModel(
                name='DicomFile',
                fields=[
                    ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                    ('fingerprint', models.CharField(max_length=64, unique=True)),
                    ('modality', models.CharField(max_length=16)),
                    ('uid', models.TextField(verbose_name='UID')),
                    ('series_uid', models.TextField(blank=True, db_index=True)),
                    ('frame_uid', models.TextField(blank=True, db_index=True)),
                    ('patient_id', models.TextField(blank=True)),
                    ('patient_name', models.TextField(blank=True)),
                    ('label', models.TextField(blank=True)),
                    ('refers_to', models.TextField(blank=True, db_index=True)),
                    ('image_uids', models.JSONField(default=list)),
                    ('received_at', models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                    ('original', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='+', to='files.storedfile')),
                ],
                options={
                    'ordering': ['id'],
                },
            ),
        ]),
        migrations.AddField(
            model_name='dicomfile',
            name='summation',
            field=models.TextField(blank=True, db_default=''),
        ),
        migrations.CreateModel(
            name='PlannedDose',
            fields=[
            ],
            options={
                'proxy': True,
                'indexes': [],
                'constraints': [],
            },
            bases=('imaging.dicomfile',),
        ),
        migrations.CreateModel(
            name='StructureSet',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('label', models.TextField()),
                ('waiting', models.TextField(blank=True)),
                ('refusal', models.TextField(blank=True)),
                ('due_at', models.DateTimeField(db_index=True, null=True)),
                ('facts', models.JSONField(null=True)),
                ('is_frozen', models.BooleanField(default=False)),
                ('anatomy', models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='files.storedfile')),
                ('archive', models.OneToOneField(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='files.storedfile')),
                ('file', models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='imaging.dicomfile')),
                ('job', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='jobs.job')),
                ('patient', models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='structure_sets', to='imaging.patient')),
                ('replaces', models.OneToOneField(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='replacement', to='imaging.structureset')),
            ],
            options={
                'ordering': ['id'],
            },
        ),
        migrations.AddIndex(
            model_name='dicomfile',
            index=models.Index(condition=models.Q(('modality', 'CT'), _negated=True), fields=['uid'], name='imaging_file_uid'),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name='dicomfile',
            trigger=pgtrigger.compiler.Trigger(name='append_only', sql=pgtrigger.compiler.UpsertTriggerSql(func="RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only';", hash='4b00ee70970793f8ff1edc067beb49b8330fcb87', level='STATEMENT', operation='UPDATE OR DELETE OR TRUNCATE', pgid='pgtrigger_append_only_c0f43', table='imaging_dicomfile', when='BEFORE')),
        ),
        migrations.AddConstraint(
            model_name='structureset',
            constraint=models.CheckConstraint(condition=models.Q(('file', None), ('archive', None), _connector='XOR'), name='structure_set_has_one_source'),
        ),
    ]
