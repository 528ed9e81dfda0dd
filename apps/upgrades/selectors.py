from django.db.models import QuerySet

from apps.upgrades.models import Rereading


def open_rereadings() -> QuerySet[Rereading]:
    return Rereading.objects.filter(closed_at=None)
