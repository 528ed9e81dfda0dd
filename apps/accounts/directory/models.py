from django.conf import settings
from django.db import models
from django.utils import timezone


class Link(models.Model):
    """Ties an account to one directory entry, so that a name given out again does not inherit signatures."""

    user = models.OneToOneField(
        settings.AUTH_USER_MODEL, models.PROTECT, primary_key=True, related_name="directory_link"
    )
    entry_id = models.TextField()  # entryUUID or objectGUID, in hex
    checked_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"directory entry of user {self.pk}"
