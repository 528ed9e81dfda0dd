"""Bytes into text, for every reader."""

import io
import math

import charset_normalizer

from ml_engine.errors import InputError


def decode(data: bytes, unix_line_ends: bool = True) -> str:
    """Text from a whole file or from one short name."""
    # The library scores how much a reading looks like prose, which names and tables do not. So no score
    # rules a reading out, and UTF-8 wins wherever it is valid.
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf
    )
    text = min(readings, key=lambda one: "utf_8" not in one.could_be_from_charset, default=None)
    if text is None:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252")
    whole = str(text).lstrip("\ufeff")
    return io.IncrementalNewlineDecoder(None, True).decode(whole, final=True) if unix_line_ends else whole
