from django.db.models import Exists, F, OuterRef, Q, QuerySet

from apps.deliveries.models import Field
from apps.predictions import in_use
from apps.predictions.models import Prediction
from apps.registry.models import ModelVersion, Task


def starter() -> ModelVersion | None:
    """The shipped passing-rate model, which was trained on simulated data."""
    return in_use.starters().first()


def latest_of_beams(version: ModelVersion) -> QuerySet[Prediction]:
    """The model's last prediction of each planned beam."""
    made = Prediction.objects.filter(version=version, beam__isnull=False)
    return made.filter(~Exists(made.filter(beam=OuterRef("beam"), revision__gt=OuterRef("revision"))))


def _out_of_shadow() -> QuerySet[Prediction]:
    """Predictions by the starter, or by a model that has been commissioned and so has a scope."""
    shown = ModelVersion.objects.filter(Q(shipped=True) | ~Q(scope={}), task=Task.GPR)
    return Prediction.objects.filter(version__in=shown.values("pk"))


def of_beams() -> QuerySet[Prediction]:
    """Predictions of planned beams, but for those of models that have only run in shadow."""
    return _out_of_shadow().filter(beam__isnull=False)


def of_fields() -> QuerySet[Prediction]:
    """Predictions of delivered fields as they are now analysed."""
    return _out_of_shadow().filter(revision=F("field__revision"), field__cut_short=False)


def of_field(field: Field) -> QuerySet[Prediction]:
    """A delivered field's predictions, with those of the clinic's models first."""
    found = of_fields().filter(field=field).select_related("version").defer("version__card")
    return found.order_by("version__shipped", "-id")
