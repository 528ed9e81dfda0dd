import django_filters
from django.db.models import QuerySet

from apps.core.lists import DayFilter
from apps.plans.models import TreatmentRecord
from apps.plans.treatment_records import uids_without_a_plan


class RecordFilter(django_filters.FilterSet):
    patient = django_filters.CharFilter("patient__identifier", "iexact", label="Patient ID", max_length=200)
    has_plan = django_filters.BooleanFilter(label="Its plan is stored", method="by_plan")
    since = DayFilter("received_at", "gte", label="Received from")

    def by_plan(
        self, records: QuerySet[TreatmentRecord], name: str, is_stored: bool
    ) -> QuerySet[TreatmentRecord]:
        found = records.filter(**{name: is_stored})
        return found if is_stored else found.filter(plan_uid__in=uids_without_a_plan())
