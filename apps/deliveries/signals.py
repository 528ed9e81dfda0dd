from django.dispatch import Signal

# Sent with ``field_ids`` inside the transaction that stored them, or that analysed them again.
fields_analysed = Signal()
# Sent with ``field_ids`` when those turn out to be the start of a longer log, and so count no more.
fields_set_aside = Signal()
