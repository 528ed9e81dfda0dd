from django.dispatch import Signal

# Sent with ``version`` inside the transaction that changed its status.
status_changed = Signal()
