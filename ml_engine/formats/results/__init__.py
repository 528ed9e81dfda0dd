"""Measured passing rates, from a vendor's export or a clinic's own sheet."""

from ml_engine.formats.results.layouts import Layout, recognise
from ml_engine.formats.results.result import Result
from ml_engine.formats.results.rows import ResultRow, read_rows
from ml_engine.formats.results.table import ResultSheet, open_table

__all__ = ["Layout", "Result", "ResultRow", "ResultSheet", "open_table", "read_rows", "recognise"]
