"""Patients, plans and beams."""
