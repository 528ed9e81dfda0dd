"""News about imaging for the apps above, sent inside the transaction that made it."""

from django.dispatch import Signal

structure_set_added = Signal()  # structure_set, by: its CT may not have arrived
structure_set_read = Signal()  # structure_set, changed: whether its anatomy is another than before
dose_added = Signal()  # dose
