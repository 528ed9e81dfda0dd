from django.db.models import F, QuerySet

from apps.deliveries.models import Field
from apps.predictions.models import Prediction
from apps.registry.models import ModelVersion, Task
from apps.registry.selectors import versions


def starter() -> ModelVersion | None:
    return versions(Task.GPR).filter(shipped=True).defer("card").first()


def of_fields() -> QuerySet[Prediction]:
    """Predictions of delivered fields as they are now analysed."""
    return Prediction.objects.filter(revision=F("field__revision"), field__cut_short=False)


def of_field(field: Field) -> QuerySet[Prediction]:
    return of_fields().filter(field=field).select_related("version").defer("version__card").order_by("-id")
