"""The dose models that come with the platform."""

from pathlib import Path

from ml_engine.bundles import SHIPPED

SITES = ("head-and-neck",)


def folder_for(site: str = "") -> Path:
    """The site's own model, or else the general one."""
    return SHIPPED / (f"dose-{site}" if site in SITES else "dose")
