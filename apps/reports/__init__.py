"""The audit pack and the research table."""
