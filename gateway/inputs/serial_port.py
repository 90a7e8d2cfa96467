"""Reads frames from a serial port and writes downlinks to it, and reopens it by name after it has been unplugged."""

import os
import time
from contextlib import suppress

import serial

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.downlinks import command_type, is_downlink
from bitfleet._edge.link.envelope import Unwrapper, wrap
from bitfleet._gateway.config import SerialSettings
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.traffic import Delivery, LinkInfo, SerialPath, Uplink

_READ_BYTES = 4096  # the size of a tty's buffer
_MAX_UNWRITTEN_BYTES = 1 << 16
_LINK = LinkInfo("serial")


class SerialPort:
    def __init__(self, settings: SerialSettings, event_log: EventLog) -> None:
        self._settings, self._event_log = settings, event_log
        self.name = f"the serial port {settings.port}"
        self.path = SerialPath(settings.baud)
        self.unwritten = bytearray()
        self._port: serial.Serial | None = None
        self._unwrapper = Unwrapper()

    @property
    def ready(self) -> bool:
        return self._port is not None

    def fileno(self) -> int:
        assert self._port
        return int(self._port.fileno())

    def tick(self) -> None:
        """Open the port if it is closed, or if its name now refers to another adapter."""
        try:
            if self._port and not os.path.samestat(self._settings.port.stat(), os.fstat(self.fileno())):
                self.close()
            if not self._port:
                self._port = serial.Serial(str(self._settings.port), self._settings.baud, timeout=0, exclusive=True)
                self._unwrapper = Unwrapper()
                self._event_log.clear_problem(self.name)
                self._event_log.info(f"reading {self.name} at {self._settings.baud} baud")
        except (OSError, ValueError, serial.serialposix.termios.error) as error:
            self._fail(error)

    def read(self) -> Delivery:
        """Read the available bytes, and return the frames that they complete."""
        uplinks, now = [], time.time()
        try:
            data = self._port.read(_READ_BYTES) if self._port else b""
        except OSError as error:
            self._fail(error)
            data = b""
        for envelope in self._unwrapper.feed(data):
            if isinstance(envelope, FrameError):
                self._event_log.incident("serial_noise", f"{self.name}: {envelope}")
            elif not (is_downlink(envelope.frame) and command_type(envelope.frame)):  # a bus echoes downlinks
                uplinks.append(Uplink(envelope.address, envelope.frame, now, _LINK, path=self.path))
        return Delivery(uplinks)

    def send(self, device: str, downlink: bytes) -> None:
        """Queue a downlink for `flush`. One that is dropped is repeated like any that is lost."""
        if self._port and len(self.unwritten) < _MAX_UNWRITTEN_BYTES:
            self.unwritten += wrap(device, downlink)
        else:
            self._event_log.incident("downlink_dropped", f"{self.name} takes no more, so {device!r} was sent nothing")

    def flush(self) -> None:
        """Write as much as the port takes without blocking."""
        try:
            if self.unwritten:
                with suppress(BlockingIOError):
                    del self.unwritten[: os.write(self.fileno(), self.unwritten)]
        except OSError as error:
            self._fail(error)

    def close(self) -> None:
        if self._port:
            self._port.close()
        self._port = None
        self.unwritten.clear()

    def _fail(self, error: Exception) -> None:
        self.close()
        self._event_log.problem(self.name, "serial_away", f"cannot read {self.name}: {error}")
