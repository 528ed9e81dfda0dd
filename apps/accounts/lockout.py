"""Lock-outs after wrong passwords, which django-axes counts."""

from axes.attempts import get_cool_off_threshold
from axes.models import AccessAttempt
from axes.utils import reset
from django.conf import settings
from django.contrib.auth import get_user_model
from django.db.models import Sum
from django.http import HttpRequest


def _counted_as(name: str) -> str:
    """Logins ignore letter case, so the count must too."""
    return name.strip().upper().lower()


def username(request: HttpRequest, credentials: dict[str, str] | None) -> str:
    """The name that failures count against."""
    return _counted_as((credentials or request.POST).get("username", ""))


def locked_out_ids() -> list[int]:
    """The people who cannot log in at this moment because of wrong passwords."""
    recent = AccessAttempt.objects.filter(attempt_time__gte=get_cool_off_threshold())
    counts = recent.values("username").annotate(failures=Sum("failures_since_start"))
    names = {row["username"] for row in counts.filter(failures__gte=settings.AXES_FAILURE_LIMIT)}
    people = get_user_model().objects.values_list("pk", "username")
    return [pk for pk, name in people if _counted_as(name) in names]


def lift(name: str) -> bool:
    """Forget the wrong passwords given for this name. False if there were none."""
    return bool(reset(username=_counted_as(name)))
