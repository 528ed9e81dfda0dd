from typing import Any

from django.dispatch import receiver
from django.urls import reverse

from apps.dashboard.completeness import Notice
from apps.dashboard.signals import notices_wanted
from apps.operations.selectors import Status


@receiver(notices_wanted)
def say_what_is_wrong(**_: Any) -> list[Notice]:
    # Of these only a pause keeps files from arriving. Folders that were not read have their own notices.
    page = reverse("operations:status")
    return [Notice(text, page, is_gap=topic == "paused") for topic, text in Status().own_problems()]
