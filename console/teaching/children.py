"""Runs the child processes that open models. They load numba, which would double the console's own memory."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import orjson

from bitfleet._edge.errors import BitfleetError

_USERS_MISTAKE = 2  # the exit status of a command that has printed its own explanation


class Children:
    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock, self._is_closed = threading.Lock(), False

    def run(self, module: str, *arguments: object, on_line: Callable[[Any], object] = lambda _: None) -> Any:
        """Run a module that prints lines of JSON, and return the last. `on_line` is called with each."""
        command, last = [sys.executable, "-P", "-m", module, *map(str, arguments)], None
        with tempfile.TemporaryFile() as errors:
            with self._lock:
                if self._is_closed:
                    raise BitfleetError("the console is stopping")
                child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors)
                self._running.add(child)
            with child:
                for line in child.stdout or ():
                    on_line(last := orjson.loads(line))
            self._running.discard(child)
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
        if child.returncode == _USERS_MISTAKE:
            raise BitfleetError(reason)
        if child.returncode:
            raise BitfleetError(f"the work stopped with status {child.returncode}: {reason or 'is memory short?'}")
        return last

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for child in list(self._running):
                child.kill()
