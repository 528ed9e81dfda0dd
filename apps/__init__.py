"""Django apps, layered as docs/architecture.md describes."""
