"""Keeps the receiver in step with its settings."""

import logging
import time
from typing import TYPE_CHECKING

from django.db import DatabaseError, InterfaceError, connection

from apps.receiver import selectors, services

if TYPE_CHECKING:
    from apps.receiver.scp import Scp

logger = logging.getLogger(__name__)
STEP_S = 2
# A sender that retries in a loop must not fill the audit trail.
SAME_REFUSAL_EVERY_S = 3600
MAX_REFUSALS_AN_HOUR = 100


class Daemon:
    def __init__(self) -> None:
        self._scp: Scp | None = None
        self._listening_as = ""
        self._refusal = ""
        self._noted_s: dict[str, float] = {}

    def run(self) -> None:
        try:
            while True:
                try:
                    self.step()
                except (DatabaseError, InterfaceError):
                    logger.warning("The DICOM receiver waits for the database")
                    connection.close()
                time.sleep(STEP_S)
        finally:
            self.close()

    def step(self) -> None:
        """Start or stop listening as the settings say, record a heartbeat, and queue finished exports."""
        if selectors.why_off():
            self.close()
            return
        services.record_heartbeat(self._listen())
        self._note_refusal()
        services.queue_received_files()

    def close(self) -> None:
        if self._scp:
            self._scp.close()
        self._scp = None

    def _listen(self) -> str:
        """Listen with the present settings. Returns why that failed, or ""."""
        from apps.receiver.scp import Scp

        listener = selectors.listener()
        senders = set(selectors.allowed_senders().values_list("ae_title", "address"))
        if self._scp and self._listening_as == str(listener):
            self._scp.senders = senders
            return ""
        self.close()
        try:
            self._scp, self._listening_as = Scp(listener, senders, self._refused), str(listener)
        except OSError as error:
            return f"It cannot listen on {listener.address}:{listener.port}: {error.strerror}."
        return ""

    def _refused(self, words: str) -> None:
        self._refusal = words

    def _note_refusal(self) -> None:
        words, self._refusal = self._refusal, ""
        if not words:
            return
        now_s = time.monotonic()
        self._noted_s = {
            old: at_s for old, at_s in self._noted_s.items() if now_s - at_s < SAME_REFUSAL_EVERY_S
        }
        is_new = words not in self._noted_s and len(self._noted_s) < MAX_REFUSALS_AN_HOUR
        services.note_refusal(words, audit=is_new)
        if is_new:
            self._noted_s[words] = now_s
