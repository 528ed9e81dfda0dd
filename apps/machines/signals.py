"""News for the apps above this one, sent inside the transaction that made it."""

from django.dispatch import Signal

service_recorded = Signal()  # event
limits_changed = Signal()  # machine
