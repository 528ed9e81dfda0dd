"""Trends, control charts and leaf drift."""
