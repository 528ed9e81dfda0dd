"""Patients, and what is stored about each across their plans."""

import django_filters
from django.db.models import Count, OuterRef, Q, QuerySet, Subquery

from apps.imaging.models import Patient
from apps.plans.models import Plan
from apps.review.models import Review

MAX_WORDS = 8


def words_of(text: str) -> list[str]:
    """A name is typed as "Family, Given", or pasted as DICOM's "Family^Given"."""
    return text.replace(",", " ").replace("^", " ").split()[:MAX_WORDS]


def listed() -> QuerySet[Patient]:
    """Each with ``plan_count``, and the ``status`` of the plan that comes first on the worklist."""
    reviews = Review.objects.filter(plan__patient=OuterRef("pk"))
    counted = reviews.order_by().values("plan__patient").annotate(count=Count("*")).values("count")
    return Patient.objects.annotate(
        plan_count=Subquery(counted), status=Subquery(reviews.order_by("status").values("status")[:1])
    )


def named(text: str) -> Q:
    """Patients with every word in their ID or name."""
    each = [Q(identifier__icontains=word) | Q(name__icontains=word) for word in words_of(text)]
    return Q(*each) | Q(key=Patient.key_for(text))


class PatientFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="ID or name", method="search", max_length=200)

    def search(self, patients: QuerySet[Patient], name: str, text: str) -> QuerySet[Patient]:
        return patients.filter(named(text))


def plans_without_a_review(patient: Patient) -> QuerySet[Plan]:
    """Those that other plans answer for, and those that cannot be checked."""
    plans = Plan.with_uncheckable.filter(patient=patient, review=None)
    return plans.select_related("merged_into", "verifies")
