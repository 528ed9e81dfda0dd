"""Dose prediction for new beam geometries: a quickly optimised plan, corrected by three networks."""
