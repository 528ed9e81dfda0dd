from typing import Any

from django.urls import reverse

from apps.dashboard.completeness import Notice
from apps.operations.selectors import SystemStatus


def system_notices(**_: Any) -> list[Notice]:
    # Of these only a pause keeps files from arriving. Folders that were not read have their own notices.
    page = reverse("operations:status")
    return [Notice(text, page, is_gap=topic == "paused") for topic, text in SystemStatus().own_problems()]
