"""Runs child processes, such as the gateway, that never outlive their `with` block or this process."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bitfleet._edge.errors import BitfleetError

PYTHON = sys.executable, "-P"
"""This interpreter, with the working folder left off `sys.path` so that a user's modules cannot shadow any import."""

_START_TIMEOUT_S = 180  # a cold start compiles the kernels
_STOP_TIMEOUT_S = 20
_PR_SET_PDEATHSIG = 1


@contextmanager
def child_process(
    command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command, and append its output to `log`. On exit it gets SIGTERM, and SIGKILL if it does not stop.

    It starts with SIGINT blocked, so that after Ctrl-C children are stopped in order and a broker outlives its clients.
    """
    variables = {**os.environ, **(environment or {})}
    with ExitStack() as stack, log.open("ab") as output:
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=_dying_with_this_thread(),  # noqa: PLW1509  It takes no lock, so threads cannot deadlock it.
            )
            stack.callback(_stop, process)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        yield process


def log_tail(log: Path) -> str:
    """The end of a child's log, for an error message."""
    return log.read_text(errors="replace")[-2000:]


@contextmanager
def running_gateway(
    arguments: Sequence[object], folder: Path, *, environment: Mapping[str, str] | None = None, ready: bool = True
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `bitfleet gateway` with these arguments. With `ready`, wait until it is online.

    It reports its status by systemd's notification protocol. Its spool and `gateway.log` are written to `folder`.
    """
    command, log = [*PYTHON, "-m", "bitfleet", "gateway", *map(str, arguments)], folder / "gateway.log"
    # A Unix socket's path must be short, and `folder` may be too long.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as socket_folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket,
    ):
        notify_socket.bind(f"{socket_folder}/notify")
        variables = {
            "STATE_DIRECTORY": str(folder),
            "NOTIFY_SOCKET": notify_socket.getsockname(),
            **(environment or {}),
        }
        with child_process(command, log, variables) as process:
            if ready and not _wait_until_online(process, notify_socket):
                raise BitfleetError(f"the gateway did not start: {log_tail(log)}")
            yield process


def _dying_with_this_thread() -> Callable[[], None] | None:
    """What a child calls so that Linux kills it when this thread ends, even if that is by SIGKILL."""
    if sys.platform != "linux":
        return None
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def request() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:  # it died before the request
            os._exit(1)

    return request


def _stop(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_TIMEOUT_S)
    finally:
        process.kill()
        process.wait()


def _wait_until_online(process: "subprocess.Popen[bytes]", notify_socket: socket.socket) -> bool:
    notify_socket.settimeout(0.1)
    deadline = time.monotonic() + _START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(TimeoutError):
            if b"STATUS=online" in notify_socket.recv(4096):
                return True
    return False
