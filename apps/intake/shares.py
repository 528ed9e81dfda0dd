"""Calls a file system that may never answer, as a network share does when its server is gone."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ml_engine.errors import InputError

Answer = TypeVar("Answer")
ANSWER_TIMEOUT_S = 300.0
ANSWER_POLL_S = 0.5


class NoAnswer(InputError):
    pass


def call_with_timeout(question: Callable[[], Answer], while_waiting: Callable[[], None]) -> Answer:
    """Call ``question``, which must not use the database. ``while_waiting`` may raise to stop the wait.

    A call that hangs in the kernel cannot be interrupted. It gets a thread that can be left behind, which
    an executor's cannot: Python waits for those at exit.
    """
    answer: Future[Answer] = Future()

    def work() -> None:
        try:
            answer.set_result(question())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    deadline_s = time.monotonic() + ANSWER_TIMEOUT_S
    while not wait([answer], ANSWER_POLL_S).done:
        while_waiting()
        if time.monotonic() > deadline_s:
            raise NoAnswer(
                f"it gave no answer for {ANSWER_TIMEOUT_S / 60:.0f} minutes. Is the share's server running?"
            )
    return answer.result()
