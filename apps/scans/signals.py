"""News for the apps above this one, sent inside the transaction that made it."""

from django.dispatch import Signal

set_changed = Signal()  # scan_set: its curves, output factors, machine or source, or a doubt about them
