from django.dispatch import Signal

# Asks the apps above what Today must say. Each receiver returns a list of ``completeness.Notice``.
notices_wanted = Signal()
