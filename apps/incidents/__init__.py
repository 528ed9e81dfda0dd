"""Faults of a linac: one incident for each cause, from its first sighting to a signed return to use."""
