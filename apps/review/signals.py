from django.dispatch import Signal

# Sent with ``standings``, of many plans, inside the transaction in which they were worked out.
review_changed = Signal()
