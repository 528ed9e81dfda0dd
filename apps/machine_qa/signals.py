from django.dispatch import Signal

# Sent with ``results`` inside the transaction that stored them, or after which they no longer count.
results_changed = Signal()
holds_changed = Signal()  # what ``holds.by_machine`` gives has changed
