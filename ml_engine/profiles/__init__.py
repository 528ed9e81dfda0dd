"""Measuring and comparing beam profiles and depth doses."""
