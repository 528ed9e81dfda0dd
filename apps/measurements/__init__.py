"""Measured passing rates."""
