from django.apps import AppConfig


class DoseConfig(AppConfig):
    name = "apps.dose"

    def ready(self) -> None:
        from apps.dose import receivers  # noqa: F401
