"""Linac logs, their fields and findings."""
