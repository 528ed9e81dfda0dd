from django.apps import AppConfig


class ReceiverConfig(AppConfig):
    name = "apps.receiver"

    def ready(self) -> None:
        from apps.receiver import receivers  # noqa: F401
