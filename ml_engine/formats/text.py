"""Bytes into text, for every reader."""

import charset_normalizer

from ml_engine.errors import InputError


def decode(data: bytes) -> str:
    """Text with Unix line ends."""
    readings = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    # They are ranked by how common their letters are, but bytes are never valid UTF-8 by chance.
    text = min(readings, key=lambda one: "utf_8" not in one.could_be_from_charset, default=None)
    if text is None:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252")
    return str(text).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
