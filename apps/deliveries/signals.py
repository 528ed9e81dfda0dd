from django.dispatch import Signal

# Sent with ``field_ids`` inside the transaction that stored them, or that analysed them again.
fields_analysed = Signal()
