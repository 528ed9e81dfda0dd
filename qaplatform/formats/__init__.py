"""Dates as ISO 8601 has them, which no country misreads."""
