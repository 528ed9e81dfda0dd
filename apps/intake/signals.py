from django.dispatch import Signal

# Sent with ``run`` inside the transaction that closes it.
run_finished = Signal()
