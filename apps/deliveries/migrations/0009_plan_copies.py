import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('deliveries', '0008_probes'),
        ('files', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='PlanCopy',
            fields=[
                ('original', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='+', serialize=False, to='files.storedfile')),
                ('release', models.CharField(max_length=20)),
                ('beams', models.BinaryField()),
            ],
        ),
    ]
