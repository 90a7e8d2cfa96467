"""Handling signals for the length of a block."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager


@contextmanager
def handling(actions: Mapping[signal.Signals, Callable[[], object]]) -> Iterator[None]:
    """Call each signal's action when it arrives. Only the main thread gets signals, so on another this does nothing."""
    with ExitStack() as stack:
        for number in actions if threading.current_thread() is threading.main_thread() else ():
            previous = signal.signal(number, lambda received, _: actions[signal.Signals(received)]())
            stack.callback(signal.signal, number, previous)
        yield
