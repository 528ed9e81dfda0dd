"""The menu. A person sees the entries whose pages they may open."""

from functools import cache
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import resolve, reverse

from apps.core.access import Can, needed_for

MENU = {
    "Plan QA": {
        "Today": "dashboard:today",
        "Plans": "review:list",
        "Delivered fields": "deliveries:list",
        "Doubtful links": "deliveries:doubtful",
        "Measurements": "measurements:list",
        "Trends": "trends:overview",
    },
    "Physics": {
        "Scans": "scans:list",
        "Dose prediction": "dose:list",
        "Models": "registry:list",
        "Training": "predictions:training_list",
        "Machines": "machines:list",
    },
    "Data": {
        "Upload": "intake:upload",
        "Runs": "intake:runs",
        "Files": "intake:arrivals",
        "Jobs": "jobs:list",
        "Audit trail": "audit:list",
    },
    "Settings": {
        "Clinic": "machines:clinic",
        "Folders": "intake:folders",
        "DICOM receiver": "receiver:settings",
        "People": "accounts:list",
        "Mail": "alerts:list",
        "API tokens": "api_pages:tokens",
        "Status": "operations:status",
    },
}


@cache
def _entries() -> list[tuple[str, str, str, Can | None]]:
    entries = []
    for section, pages in MENU.items():
        for label, name in pages.items():
            url = reverse(name)
            entries.append((section, label, url, needed_for(resolve(url).func)))
    return entries


def context(request: HttpRequest) -> dict[str, Any]:
    """The template variables of every page: the menu, its current entry, and what the user may do."""
    user = getattr(request, "user", None)
    can = user.abilities if user and user.is_authenticated else frozenset()
    entries = [entry[:3] for entry in _entries() if entry[3] in can]
    above = [
        url for _, _, url in entries if request.path == url or (url != "/" and request.path.startswith(url))
    ]
    menu: dict[str, list[tuple[str, str]]] = {}
    for section, label, url in entries:
        menu.setdefault(section, []).append((label, url))
    return {
        "menu": menu,
        "menu_current": max(above, key=len, default=""),
        "can": {ability.value: True for ability in can},
        "demo": settings.DEMO,
    }
