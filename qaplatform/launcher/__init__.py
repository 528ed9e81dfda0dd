"""Runs the whole platform on one machine: PostgreSQL, workers, scheduler and site."""
