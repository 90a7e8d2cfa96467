"""The flash of a Python device: in memory for the simulator, or in a file for a device such as a Raspberry Pi."""

import os
from pathlib import Path
from typing import Protocol

from bitfleet._edge.errors import BitfleetError

ERASED = b"\xff"


class Flash(Protocol):
    """The calls of C's `bf_flash`. Each raises `OSError` if it fails."""

    page_bytes: int

    def read(self, offset: int, count: int) -> bytes: ...

    def erase(self, offset: int) -> None:
        """Erase the page that starts here."""

    def write(self, offset: int, data: bytes) -> None:
        """Write whole units of 8 bytes within one page. Each is written once after an erase."""


class MemoryFlash:
    """It stores only what was written, so a large fleet's takes little memory."""

    def __init__(self, page_bytes: int = 1024) -> None:
        self.page_bytes = page_bytes
        self._pages: dict[int, bytes] = {}

    def read(self, offset: int, count: int) -> bytes:
        size, skipped = self.page_bytes, offset % self.page_bytes
        pages = (self._pages.get(at, b"").ljust(size, ERASED) for at in range(offset - skipped, offset + count, size))
        return b"".join(pages)[skipped : skipped + count]

    def erase(self, offset: int) -> None:
        self._pages.pop(offset, None)

    def write(self, offset: int, data: bytes) -> None:
        within = offset % self.page_bytes
        page = self._pages.get(offset - within, b"").ljust(within, ERASED)
        self._pages[offset - within] = page[:within] + data + page[within + len(data) :]


class FileFlash:
    """A file, which is made if it is missing. Each erase and write is on the disk before it returns."""

    page_bytes = 4096

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        try:
            self._path.open("ab").close()
        except OSError as error:
            raise BitfleetError(f"{path}: cannot keep the device's flash there: {error.strerror}") from None

    def read(self, offset: int, count: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(offset)
            return file.read(count).ljust(count, ERASED)

    def erase(self, offset: int) -> None:
        self.write(offset, ERASED * self.page_bytes)

    def write(self, offset: int, data: bytes) -> None:
        with self._path.open("r+b") as file:
            file.seek(offset)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
