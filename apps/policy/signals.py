"""News for the apps above this one, sent inside the transaction that made it."""

from django.dispatch import Signal

draft_made = Signal()  # draft: whoever keeps the worklist answers with the Job that will add its effect
policy_signed = Signal()  # policy
