from django.db import models

from apps.core.db import append_only


class StoredFile(models.Model):
    """Bytes kept once, under their hash. A name belongs to whatever refers to them."""

    sha256 = models.CharField(max_length=64, primary_key=True)
    size_bytes = models.BigIntegerField()
    stored_bytes = models.BigIntegerField()
    stored_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        triggers = append_only()

    def __str__(self) -> str:
        return self.sha256
