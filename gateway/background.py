"""Runs a write to disk on a thread of its own. It is a daemon, since a disk that hangs must not block the exit."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")

STUCK_S = 5
"""A write that takes longer fails the health check."""


def in_background(write: Callable[[], T], wake: Callable[[], None]) -> Future[T]:
    """Start `write`, and call `wake` once it has ended."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(write())
        except Exception as error:  # noqa: BLE001 (the event loop reads it from the outcome)
            outcome.set_exception(error)
        wake()

    Thread(target=run, daemon=True).start()
    return outcome
