from django.dispatch import Signal

# Sent with ``standing`` inside the transaction in which a plan's standing was worked out.
review_changed = Signal()
