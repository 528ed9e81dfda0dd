"""Predicted passing rates, triage and training."""
