from django.apps import AppConfig


class WiringConfig(AppConfig):
    name = "apps.wiring"

    def ready(self) -> None:
        from apps.wiring.receivers import RECEIVERS

        for signal, receivers in RECEIVERS.items():
            for receiver in receivers:
                signal.connect(receiver)
