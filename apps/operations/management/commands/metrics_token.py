"""Print the bearer token that opens /metrics."""

from typing import Any

from django.core.management.base import BaseCommand

from qaplatform import home


class Command(BaseCommand):
    help = __doc__

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(home.secret("metrics_token"))
