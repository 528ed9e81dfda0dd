"""The clinic's beam models and CT calibrations: what its doses are calculated with."""
