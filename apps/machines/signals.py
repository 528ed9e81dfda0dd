"""News for the apps above this one, sent inside the transaction that made it."""

from django.dispatch import Signal

machine_changed = Signal()  # machine, changed: the names of the fields that have new values
# A correction of a service's machine, kind or day sends both: the old entry is withdrawn and the new one recorded.
service_recorded = Signal()  # event
service_withdrawn = Signal()  # event, which no longer counts
limits_changed = Signal()  # machine
zone_changed = Signal()  # old, new: the clinic's time zones
