"""Keeps patient identifiers out of the logs."""

import logging
import traceback
from typing import Any


class WithoutErrorText(logging.Formatter):
    """Logs an exception's type and frames but not its message, which can quote a row or a file name."""

    def formatException(self, ei: Any) -> str:
        kind, _, frames = ei
        return "".join(traceback.format_tb(frames)) + f"{kind.__module__}.{kind.__qualname__}"
