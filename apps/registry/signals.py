"""News for the apps above this one, sent inside the transaction that made it."""

from django.dispatch import Signal

model_added = Signal()  # version
status_changed = Signal()  # version
warning_raised = Signal()  # version, text: bad news that does not suspend it, in words that name no patient
