"""The worklist, decisions and plan reports."""
