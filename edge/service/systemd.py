"""Notifies systemd of a service's status, by the protocol of sd_notify(3)."""

import os
import socket
from collections.abc import Iterable
from contextlib import suppress


def report(problems: Iterable[str], *, online: bool, ready: bool) -> None:
    """Feed the watchdog and set the status line. `systemctl start` waits until the service is ready."""
    status = "; ".join(["online" if online else "offline", *problems]).replace("\n", " ")
    notify(*(["READY=1"] if ready else []), "WATCHDOG=1", f"STATUS={status[:1000]}")


def notify(*lines: str) -> None:
    """Send lines such as `READY=1`. Outside systemd this does nothing."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(OSError):
            notify_socket.setblocking(False)
            notify_socket.sendto("\n".join(lines).encode(), "\0" + address[1:] if address[0] == "@" else address)
