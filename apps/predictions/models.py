from django.db import models
from django.utils import timezone

from apps.core.db import append_only
from apps.deliveries.models import Field
from apps.plans.models import Beam
from apps.registry.models import ModelVersion
from ml_engine.criteria import LABELS

RATE_COLUMNS = dict(zip(LABELS, ("rate_3_3", "rate_3_2", "rate_2_3", "rate_2_2"), strict=True))


class Prediction(models.Model):
    """One model's passing rates for a plan's beam, or for one delivered field. It is never changed."""

    version = models.ForeignKey(ModelVersion, models.PROTECT, related_name="+", db_index=False)
    beam = models.ForeignKey(Beam, models.PROTECT, null=True, related_name="predictions", db_index=False)
    field = models.ForeignKey(Field, models.PROTECT, null=True, related_name="predictions", db_index=False)
    revision = models.PositiveSmallIntegerField(default=1)  # the field's, when it was scored
    # Percent passing, global, 10% cut-off. Null where the model was not trained for the criteria.
    rate_3_3 = models.FloatField(null=True)
    rate_3_2 = models.FloatField(null=True)
    rate_2_3 = models.FloatField(null=True)
    rate_2_2 = models.FloatField(null=True)
    made_at = models.DateTimeField(default=timezone.now)

    class Meta:
        triggers = append_only()
        constraints = [
            models.CheckConstraint(
                condition=models.Q(beam=None, field__isnull=False) | models.Q(field=None, beam__isnull=False),
                name="of_a_beam_or_a_field",
            ),
            models.UniqueConstraint(fields=["beam", "version"], name="beam_scored_once"),
            models.UniqueConstraint(fields=["field", "revision", "version"], name="field_scored_once"),
        ]

    def __str__(self) -> str:
        return f"prediction {self.pk}"

    @property
    def rates(self) -> dict[str, float | None]:
        return {label: getattr(self, column) for label, column in RATE_COLUMNS.items()}
