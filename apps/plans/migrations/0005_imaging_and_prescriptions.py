import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('imaging', '0001_initial'),
        ('plans', '0004_hand_over_patients'),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(state_operations=[
            migrations.AlterField(
                model_name='plan',
                name='patient',
                field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='plans', to='imaging.patient'),
            ),
        ]),
        migrations.AddField(
            model_name='plan',
            name='approval',
            field=models.TextField(blank=True, db_default=''),
        ),
        migrations.AddField(
            model_name='plan',
            name='frame_uid',
            field=models.TextField(blank=True, db_default='', db_index=True),
        ),
        migrations.AddField(
            model_name='plan',
            name='intent',
            field=models.TextField(blank=True, db_default=''),
        ),
        migrations.AddField(
            model_name='plan',
            name='not_checkable',
            field=models.TextField(blank=True, db_default=''),
        ),
        migrations.AddField(
            model_name='plan',
            name='patient_position',
            field=models.TextField(blank=True, db_default=''),
        ),
        migrations.AddField(
            model_name='plan',
            name='planned_dose',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='plans', to='imaging.planneddose'),
        ),
        migrations.AddField(
            model_name='plan',
            name='prescriptions',
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name='plan',
            name='structure_set',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='plans', to='imaging.structureset'),
        ),
        migrations.AddField(
            model_name='plan',
            name='structure_set_uid',
            field=models.TextField(blank=True, db_default='', db_index=True),
        ),
    ]
