from typing import Any

from django.dispatch import receiver
from django.urls import reverse

from apps.dashboard.completeness import Notice
from apps.dashboard.signals import notices_wanted
from apps.operations.selectors import Status


@receiver(notices_wanted)
def say_what_is_wrong(**_: Any) -> list[Notice]:
    # Folders that were not read have their own notices; none of these alone leaves a gap in the worklist.
    return [Notice(text, reverse("operations:status"), is_gap=False) for _, text in Status().problems]
