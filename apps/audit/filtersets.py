import django_filters
from django.apps import apps
from django.db.models import Q, QuerySet
from django.db.models.functions import Upper
from django.db.models.lookups import In

from apps.audit.models import Entry
from apps.core.lists import DayFilter

MAX_NAME_WORDS = 8


def _about_patient(text: str) -> Q:
    """Entries about the patient with this ID, in any letter case, or with all of these words in their name."""
    patient_model = apps.get_model("imaging", "Patient")  # by name, since that app imports this one
    wanted = Q(key=patient_model.key_for(text))
    if words := text.replace(",", " ").replace("^", " ").split()[:MAX_NAME_WORDS]:
        wanted |= Q(*(Q(name__icontains=word) for word in words))
    identifiers = patient_model.objects.filter(wanted).values_list(Upper("identifier"), flat=True)
    # A result can name a patient who has no plan yet, so the ID is also sought as typed.
    return Q(patient__iexact=text) | Q(In(Upper("patient"), list(identifiers)))


class EntryFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Words", method="search", max_length=200)
    actor = django_filters.CharFilter(label="User", lookup_expr="iexact")
    patient = django_filters.CharFilter(label="Patient ID or name", method="search_patient", max_length=200)
    action = django_filters.CharFilter(label="Action starts with", lookup_expr="startswith")
    since = DayFilter("at", "gte")
    until = DayFilter("at", "lte")

    def search(self, entries: QuerySet[Entry], name: str, words: str) -> QuerySet[Entry]:
        return entries.filter(
            Q(summary__icontains=words) | Q(reason__icontains=words) | _about_patient(words)
        )

    def search_patient(self, entries: QuerySet[Entry], name: str, text: str) -> QuerySet[Entry]:
        return entries.filter(_about_patient(text))
