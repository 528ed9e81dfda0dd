from typing import Any

from django.urls import reverse

from apps.dashboard.completeness import Notice
from apps.receiver import selectors


def not_listening(**_: Any) -> list[Notice]:
    if not (problem := selectors.problem()):
        return []
    return [Notice(f"The DICOM receiver is not listening. {problem}", reverse("receiver:settings"))]
