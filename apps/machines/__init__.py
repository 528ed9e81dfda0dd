"""The clinic, its linacs, their limits and service events."""
