"""What an emulated device keeps across reboots: its flash, and a count of them. A folder keeps both across restarts."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.files import write_atomically
from bitfleet._firmware_sim.flash import FileFlash, Flash, MemoryFlash


class Storage:
    def __init__(self, folder: str | Path | None, name: str) -> None:
        self.flash: Flash = MemoryFlash()
        self._boots, self._boots_path = 0, None
        if folder is not None:
            try:
                Path(folder).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise BitfleetError(f"{folder}: cannot keep the device's files there: {error.strerror}") from None
            stem = quote(name, safe="")
            self.flash, self._boots_path = FileFlash(Path(folder, f"{stem}.flash")), Path(folder, f"{stem}.boots")
            with suppress(FileNotFoundError, ValueError):
                self._boots = int(self._boots_path.read_bytes())

    def count_boot(self) -> int:
        """Note a boot, and return how many came before it."""
        self._boots += 1
        if self._boots_path:
            write_atomically(self._boots_path, b"%d\n" % self._boots)
        return self._boots - 1
