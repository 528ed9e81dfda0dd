from django.dispatch import Signal

# Sent with ``incident`` inside the transaction in which it opened, reached action level, reopened or ended.
incident_changed = Signal()
