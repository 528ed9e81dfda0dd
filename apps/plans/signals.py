"""News about plans for the apps above, sent inside the transaction that made it."""

from django.dispatch import Signal

plan_added = Signal()  # plan: an RT Plan with its beams; beams: as they were read, if its file has just been
# plan_ids: they are new, were first delivered earlier than was known, or count for another plan than before
identity_changed = Signal()
evidence_changed = Signal()  # plan_ids: anything that a decision on them could rest on
plan_stored = Signal()  # plan: any RT Plan, also one that cannot be checked
record_added = Signal()  # plan_ids: those that a new treatment record is of
