from django.db import models
from django.utils import timezone

from apps.core.db import append_only
from apps.core.records import RecordField, release_field
from apps.deliveries.models import Field
from apps.plans.models import Beam
from apps.predictions.in_use import facts
from apps.registry.models import ModelVersion
from ml_engine.criteria import LABELS, floored
from ml_engine.gpr.recipes import RECIPES

RATE_COLUMNS = dict(zip(LABELS, ("rate_3_3", "rate_3_2", "rate_2_3", "rate_2_2"), strict=True))


class Prediction(models.Model):
    """One model's passing rates for a plan's beam, or for one delivered field. It is never changed."""

    version = models.ForeignKey(ModelVersion, models.PROTECT, related_name="+", db_index=False)
    beam = models.ForeignKey(Beam, models.PROTECT, null=True, related_name="predictions", db_index=False)
    field = models.ForeignKey(Field, models.PROTECT, null=True, related_name="predictions", db_index=False)
    # A field's own, when it was scored. A beam gets another each time that its plan's figures change.
    revision = models.PositiveSmallIntegerField(default=1)
    # Of the plan's dose check, if it had one and the model uses them.
    figures = RecordField(dict[str, float | None], null=True)
    # Percent passing, global, 10% cut-off. Null where the model was not trained for the criteria.
    rate_3_3 = models.FloatField(null=True)
    rate_3_2 = models.FloatField(null=True)
    rate_2_3 = models.FloatField(null=True)
    rate_2_2 = models.FloatField(null=True)
    made_at = models.DateTimeField(default=timezone.now)
    release = release_field()

    class Meta:
        triggers = append_only()
        constraints = [
            models.CheckConstraint(
                condition=models.Q(beam=None, field__isnull=False) | models.Q(field=None, beam__isnull=False),
                name="of_a_beam_or_a_field",
            ),
            models.UniqueConstraint(fields=["beam", "version", "revision"], name="beam_scored_once"),
            models.UniqueConstraint(fields=["field", "revision", "version"], name="field_scored_once"),
        ]

    def __str__(self) -> str:
        return f"prediction {self.pk}"

    @property
    def rates(self) -> dict[str, float | None]:
        return {label: getattr(self, column) for label, column in RATE_COLUMNS.items()}

    @property
    def shown_rates(self) -> dict[str, str]:
        return {label: "—" if rate is None else floored(rate) for label, rate in self.rates.items()}

    def range(self, label: str) -> tuple[float, float]:
        """The conformal interval. It follows from the rate and the model's card, and neither ever changes."""
        low, high = facts(self.version).intervals[label].around(getattr(self, RATE_COLUMNS[label]))
        return float(low), float(high)

    @property
    def with_ranges(self) -> list[tuple[str, str, tuple[float, float]]]:
        """For each criteria that the model predicts, the label, the rate as shown and its interval."""
        return [(label, self.shown_rates[label], self.range(label)) for label in facts(self.version).labels]


def recipe_choices() -> dict[str, str]:
    """The training recipes' titles by key. A released migration imports this by name."""
    return {key: recipe.title for key, recipe in RECIPES.items()}
