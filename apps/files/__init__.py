"""Originals, compressed and kept by hash."""
