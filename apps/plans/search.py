from django.db.models import Q, QuerySet

from apps.plans.models import Plan


def plans_matching(words: str) -> QuerySet[Plan]:
    """Plans with every word in the patient's ID or name or in their label; or with that UID."""
    each = [
        Q(label__icontains=word) | Q(patient__identifier__icontains=word) | Q(patient__name__icontains=word)
        for word in words.replace(",", " ").split()[:8]
    ]
    return Plan.objects.filter(Q(*each) | Q(uid=words.strip()))
