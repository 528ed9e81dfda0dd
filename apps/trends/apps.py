from django.apps import AppConfig


class TrendsConfig(AppConfig):
    name = "apps.trends"

    def ready(self) -> None:
        from apps.trends import receivers  # noqa: F401
