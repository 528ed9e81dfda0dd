from typing import Any

from django.dispatch import receiver
from django.urls import reverse

from apps.dashboard.completeness import Notice
from apps.dashboard.signals import notices_wanted
from apps.receiver import selectors


@receiver(notices_wanted)
def say_if_not_listening(**_: Any) -> list[Notice]:
    if not (problem := selectors.problem()):
        return []
    return [Notice(f"The DICOM receiver is not listening. {problem}", reverse("receiver:settings"))]
