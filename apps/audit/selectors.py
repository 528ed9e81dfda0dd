from django.db.models import Model, QuerySet

from apps.audit.models import Entry, Signature
from apps.audit.services import subject_key


def entries() -> QuerySet[Entry]:
    return Entry.objects.select_related("link")


def signatures_of(subject: Model) -> QuerySet[Signature]:
    return Signature.objects.filter(subject=subject_key(subject)).select_related("entry")
