from django.db import models

from apps.core.db import append_only


class StoredFile(models.Model):
    """A file's bytes, stored once under their hash. Its name is kept by the row that refers to it."""

    sha256 = models.CharField(max_length=64, primary_key=True)
    size_bytes = models.BigIntegerField()
    stored_bytes = models.BigIntegerField()
    stored_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        triggers = append_only()

    def __str__(self) -> str:
        return self.sha256
