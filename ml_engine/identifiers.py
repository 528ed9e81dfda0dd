"""The one way to tell whether two IDs or names, as different systems wrote them, are the same."""

import unicodedata


def name_key(text: str) -> str:
    """A key that is equal for texts that differ only in letter case, spacing or Unicode spelling."""
    visible = (
        text if text.isascii() else "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    )
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


def unpadded(identifier: str) -> str:
    """A patient ID's key without its leading zeros, which spreadsheets drop.

    Two IDs that agree only in this may be one patient's: enough to warn, but not to link.
    """
    return name_key(identifier).lstrip("0")
