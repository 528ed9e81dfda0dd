"""A linac's photon beam of one energy: its spectrum, source, leaves and calibration."""
