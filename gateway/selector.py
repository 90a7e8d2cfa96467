"""Waits until a connection or a serial port has work for the event loop, or another thread has."""

import select
import socket
from collections.abc import Sequence
from contextlib import suppress

from bitfleet._edge.service.connection import Connection
from bitfleet._gateway.inputs.serial_port import SerialPort


class Selector:
    def __init__(self) -> None:
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)

    def wake(self) -> None:
        """Interrupt `wait`, from any thread or a signal handler."""
        with suppress(OSError):
            self._wake_writer.send(b".")

    def wait(
        self,
        reading: Sequence[Connection],
        writing: Sequence[Connection],
        ports: Sequence[SerialPort],
        timeout_s: float,
    ) -> list[object]:
        """Wait until there is input, or room for output that is waiting. Returns what can be read."""
        buffered = [connection for connection in reading if connection.has_buffered_input()]
        watched = {connection.socket(): connection for connection in reading if connection.client} | {
            port: port for port in ports if port.ready
        }
        writers = [
            connection.socket() for connection in writing if connection.client and connection.client.want_write()
        ]
        writers += [port for port in ports if port.unwritten]
        readable, _, _ = select.select([self._wake_reader, *watched], writers, [], 0 if buffered else max(timeout_s, 0))
        if self._wake_reader in readable:
            self._wake_reader.recv(4096)
        return [*buffered, *map(watched.get, readable)]

    def close(self) -> None:
        self._wake_reader.close()
        self._wake_writer.close()
