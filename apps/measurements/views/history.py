"""What the page of a passing rate and the page of a chamber dose both show."""

from typing import Any

from apps.measurements import selectors


def with_history(row: selectors.AnyResult) -> dict[str, Any]:
    """A result, its corrections and the files attached to any of them."""
    history = selectors.history(row)
    return {
        "row": row,
        "history": history,
        "latest": history[-1],
        "is_current": row == history[-1] and not row.withdrawn,
        "attachments": selectors.attachments(history),
    }
