from django.apps import AppConfig


class MeasurementsConfig(AppConfig):
    name = "apps.measurements"

    def ready(self) -> None:
        from apps.measurements import receivers  # noqa: F401
