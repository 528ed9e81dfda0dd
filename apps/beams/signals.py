"""News for the apps above this one, sent inside the transaction that made it."""

from django.dispatch import Signal

# machine_ids, energy, scanner: doses may now be calculated with another beam model or CT calibration.
# For a beam, scanner is None. For a CT calibration there are no machines, and "" is any other scanner.
dose_basis_changed = Signal()
scanners_wanted = Signal()  # each receiver returns the names of CT scanners that it has met
