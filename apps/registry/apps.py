from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class RegistryConfig(AppConfig):
    name = "apps.registry"

    def ready(self) -> None:
        autodiscover_modules("model_kind")
