"""One module per file format. Readers import what is slow to load only when they are called."""

from ml_engine.formats.log_files import LogFiles, group_log_files
from ml_engine.formats.reading import parse_log, parse_plan, read_log, read_plan

__all__ = ["LogFiles", "group_log_files", "parse_log", "parse_plan", "read_log", "read_plan"]
