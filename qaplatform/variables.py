"""Reads settings from the environment. An empty one is unset, and a senseless one is refused by name."""

import os
from datetime import time

from ml_engine.errors import InputError


def _text(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def names(variable: str) -> list[str]:
    """The words in a variable, separated by commas or spaces."""
    return _text(variable).replace(",", " ").split()


def count(variable: str, default: int) -> int:
    text = _text(variable) or str(default)
    if not (text.isdecimal() and int(text)):
        raise InputError(f"{variable} must be a whole number, 1 or more.")
    return int(text)


def switch(variable: str, default: bool) -> bool:
    on, off = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    if (text := _text(variable)) and text not in on + off:
        raise InputError(f"{variable} must be 1 or 0.")
    return text in on if text else default


def time_or_off(variable: str, default: str) -> time | None:
    text = _text(variable) or default
    try:
        return None if text == "off" else time(*map(int, text.split(":", 2)))  # type: ignore[arg-type]
    except ValueError:
        raise InputError(f"{variable} must be a time such as 04:00, or off.") from None


def public_key_or_off(variable: str) -> str:
    """An age public key, "off", or nothing."""
    if (text := _text(variable)) not in ("", "off"):
        import pyrage

        try:
            pyrage.x25519.Recipient.from_str(text)
        except pyrage.RecipientError:
            raise InputError(f"{variable} must be one public key, which begins with age1, or off.") from None
    return text
