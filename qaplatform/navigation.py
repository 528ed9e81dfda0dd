"""The menu. A person sees the entries whose pages they may open."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import resolve, reverse

from apps.core.access import Can, needed_for

# The bar shows the sections, and the row under it the pages of the current one.
MENU = {
    "Today": {"Today": "dashboard:today"},
    "Plans": {
        "All plans": "review:list",
        "Patients": "review:patients",
        "Dose checks": "dose_checks:list",
        "Delivered fields": "deliveries:list",
        "Doubtful links": "deliveries:doubtful",
        "Dose prediction": "dose:list",
    },
    "Measurements": {"Passing rates": "measurements:list", "Chamber doses": "measurements:point_doses"},
    "Machines": {
        "Linacs": "machines:list",
        "Machine tests": "machine_qa:overview",
        "Incidents": "incidents:list",
        "Beam models": "beams:overview",
        "Water-tank scans": "scans:list",
        "CT calibrations": "beams:ct_tables",
    },
    "Reports": {
        "Trends": "trends:overview",
        "Audit pack and research": "reports:index",
        "Audit trail": "audit:list",
    },
    "Models": {
        "All models": "registry:list",
        "Training": "predictions:training_list",
    },
    "Files": {
        "Received": "intake:arrivals",
        "Upload": "intake:upload",
        "Treatment records": "policy:records",
        "Runs": "intake:runs",
        "Jobs": "jobs:list",
    },
    "Settings": {
        "Policy": "policy:current",
        "DVH goals": "dose_checks:goals",
        "Clinic": "machines:clinic",
        "Folders": "intake:folders",
        "DICOM receiver": "receiver:settings",
        "People": "accounts:list",
        "Mail": "alerts:list",
        "API tokens": "api_pages:tokens",
        "Status": "operations:status",
        "Change password": "accounts:password",
    },
}


@dataclass(frozen=True)
class Entry:
    section: str
    label: str
    route: str
    url: str
    needs: Can | None


@cache
def every_entry() -> list[Entry]:
    return [
        Entry(section, label, route, url := reverse(route), needed_for(resolve(url).func))
        for section, pages in MENU.items()
        for label, route in pages.items()
    ]


def entries_for(user: Any) -> list[Entry]:
    if not (user and user.is_authenticated):
        return []
    return [
        entry
        for entry in every_entry()
        if entry.needs in user.abilities
        and (entry.route != "accounts:password" or user.has_usable_password())
    ]


def context(request: HttpRequest) -> dict[str, Any]:
    """The template variables of every page: the menu, its current entry, and what the user may do."""
    user = getattr(request, "user", None)
    entries = entries_for(user)
    above = [
        one
        for one in entries
        if request.path == one.url or (one.url != "/" and request.path.startswith(one.url))
    ]
    current = max(above, key=lambda entry: len(entry.url), default=None)
    sections: dict[str, list[Entry]] = {}
    for entry in entries:
        sections.setdefault(entry.section, []).append(entry)
    return {
        "menu": sections,
        "menu_current": current,
        "menu_pages": sections[current.section] if current else [],
        "can": {ability.value: True for ability in user.abilities} if user and user.is_authenticated else {},
        "demo": settings.DEMO,
    }
