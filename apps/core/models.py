from django.db import models
from django.utils import timezone


class Submission(models.Model):
    """How a submitted form was answered, so that a repeat gets the same answer. Nothing that was typed is kept."""

    key = models.CharField(max_length=64, primary_key=True)
    location = models.TextField()
    messages = models.TextField()  # [level, text] pairs in JSON; jsonb would refuse a NUL quoted from a file
    session_key = models.CharField(max_length=40)  # of the session that it started, if it did
    answered_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return f"submission of {self.answered_at:%Y-%m-%d %H:%M}"
