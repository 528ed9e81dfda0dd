"""How far a course has come, and by when something must be done about it, in words."""

from datetime import date


def progress_words(given: int, planned: int | None, *, has_started: bool) -> str:
    if not given:
        return "started" if has_started else "not started"
    return f"fraction {given} of {planned}" if planned else f"fraction {given}"


def due_words(due_on: date | None, given: int = 0, planned: int | None = None, *, has_started: bool) -> str:
    if has_started:
        return "Now: the course has ended" if planned and given >= planned else "Before the next fraction"
    return f"By {due_on}" if due_on else "Before the first fraction"
