"""News about plans for the apps above, sent inside the transaction that made it."""

from django.dispatch import Signal

plan_added = Signal()  # plan: an RT Plan with its beams, or a new stand-in
evidence_changed = Signal()  # plan_ids: anything that a decision on them could rest on
