from django.apps import AppConfig


class ScansConfig(AppConfig):
    name = "apps.scans"

    def ready(self) -> None:
        from apps.scans import receivers  # noqa: F401
