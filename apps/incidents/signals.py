from django.dispatch import Signal

# Sent with ``incident`` inside the transaction that opened, reopened or ended it.
incident_changed = Signal()
