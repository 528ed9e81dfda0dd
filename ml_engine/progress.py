"""Progress reports from long-running work."""

from collections.abc import Callable

# Called with the share done (0 to 1) and a few words. It may raise to cancel the work.
Progress = Callable[[float, str], None]


def silent(fraction: float, message: str) -> None:
    """Report to nobody."""


def within(progress: Progress, start: float, end: float, prefix: str = "") -> Progress:
    """Report one stage as its share of the whole."""
    return lambda done, words: progress(start + (end - start) * done, prefix + words)
