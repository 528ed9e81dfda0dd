"""The project: settings, URLs, the Celery app and the launcher."""

RELEASE = "0.4.0"
