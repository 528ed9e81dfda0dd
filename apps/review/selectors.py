from django.db.models import Count, QuerySet

from apps.review.models import Review, Status


def reviews() -> QuerySet[Review]:
    return Review.objects.select_related("plan__patient", "plan__machine", "assignee")


def worklist() -> QuerySet[Review]:
    return reviews().filter(status__lt=Status.ACCEPTED)


def worklist_counts() -> dict[Status, int]:
    counted = dict(worklist().order_by().values_list("status").annotate(Count("pk")))
    return {status: counted.get(status, 0) for status in Status if status < Status.ACCEPTED}
