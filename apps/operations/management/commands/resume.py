"""Let a restored copy read its folders, receive files, send mail and back up."""

from typing import Any

from django.core.management.base import BaseCommand

from apps.operations import services


class Command(BaseCommand):
    help = __doc__

    def handle(self, *args: Any, **options: Any) -> None:
        services.resume(None)
        self.stdout.write(services.RESUMED)
