"""kombu's queue in PostgreSQL, with workers that sleep until they are told of a message.

Its own ``use_notify`` still asks at every turn of the worker's loop, and falls silent after a crash of the
database, since the table that it consults is unlogged.
"""

import time
from functools import cached_property
from multiprocessing.connection import wait
from queue import Empty
from typing import Any

import psycopg
from kombu.transport import pgmq

BELL = "qaplatform_queue"  # the notification's channel; its payload is the queue
ASK_ANYWAY_S = 30  # for a message whose sender died before it rang, or that a dead worker had taken
WHILE_FULL_S = 0.05


class Channel(pgmq.Channel):
    def _put(self, queue: str, message: dict[str, Any], **options: Any) -> None:
        super()._put(queue, message, **options)
        assert self.pgmq.pool
        with self.pgmq.pool.connection() as connection:
            connection.execute("SELECT pg_notify(%s, %s)", [BELL, queue])


class Transport(pgmq.Transport):
    Channel = Channel
    _ask_at_s = 0.0

    @cached_property
    def _listener(self) -> psycopg.Connection:
        # Keep-alives, or a firewall would drop a connection that is silent all night.
        listener = psycopg.connect(self._get_pgmq_client().config.dsn, autocommit=True, keepalives_idle=60)
        listener.execute(f"LISTEN {BELL}")
        return listener

    def _listen(self, timeout_s: float) -> None:
        wait([self._listener.fileno()], timeout_s)  # psycopg's own waiting wakes ten times a second
        for heard in self._listener.notifies(timeout=0):
            if heard.payload in (self._callbacks or ()):
                self._ask_at_s = 0.0

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        """Deliver a message, or raise TimeoutError."""
        assert self.channels is not None and self.cycle is not None
        end_s = time.monotonic() + (ASK_ANYWAY_S if timeout is None else timeout)
        self._listen(0)  # listening begins before asking, so that no message falls between the two
        while True:
            has_room = all(channel.qos.can_consume() for channel in self.channels)
            if has_room and time.monotonic() >= self._ask_at_s:
                try:
                    return self.cycle.get(self._deliver)
                except Empty:
                    self._ask_at_s = time.monotonic() + ASK_ANYWAY_S
            if (left_s := end_s - time.monotonic()) <= 0:
                raise TimeoutError
            self._listen(left_s if has_room else min(left_s, WHILE_FULL_S))

    def close_connection(self, connection: Any) -> None:
        if listener := self.__dict__.pop("_listener", None):
            listener.close()
        super().close_connection(connection)
