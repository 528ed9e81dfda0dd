from django.conf import settings
from django.db import models
from django.utils import timezone


class Token(models.Model):
    """An API token, with which a script acts in its owner's name and roles. Only its hash is stored."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    name = models.CharField(max_length=100, help_text="What will use it.")
    sha256 = models.CharField(max_length=64, unique=True)  # 256 random bits need no salt and no slow hash
    may_write = models.BooleanField("may upload and enter results", default=False)
    created_at = models.DateTimeField("made", default=timezone.now)
    expires_at = models.DateTimeField("expires")
    used_at = models.DateTimeField("last used", null=True)
    revoked_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"token {self.pk} ({self.name})"

    @property
    def state(self) -> str:
        return "Revoked" if self.revoked_at else "Expired" if self.expires_at <= timezone.now() else "Valid"
