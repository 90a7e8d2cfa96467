"""What a device keeps through a power cut, as records in the first two pages of its flash. It mirrors bf_journal.c.

The record with the latest generation counts. A cut may have left any cell half written, so the first record after a
boot goes to the other page, which is erased for it.
"""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

from bitfleet._edge.link.downlinks import UNIT_BYTES, DeviceSettings
from bitfleet._edge.link.reports import Phase, Refusal, is_later
from bitfleet._firmware_sim.flash import Flash

PAGES = 2

_FIELDS = struct.Struct("<II8sBBHIHBBIIII")
_RECORD_BYTES = _FIELDS.size + 4


class Place(IntEnum):
    """Where a model is."""

    FIRST_SLOT = 0
    SECOND_SLOT = 1
    LINKED = 2


@dataclass
class StoredState:
    """C's `bf_state`."""

    image_crc: int
    description_crc: int
    settings: DeviceSettings
    phase: Phase = Phase.IDLE
    refusal: Refusal = Refusal.NONE
    received: int = 0
    spare_crc: int = 0
    generation: int = 0
    current: Place = Place.FIRST_SLOT
    spare: Place = Place.FIRST_SLOT
    """It holds a model if `spare_crc` is not 0. While the device is receiving, it is the slot that is written."""
    length: int = 0
    """Of the latest transfer."""
    boots: int = 0
    """Since the trial began."""
    slots_id: int = 0
    """What the models in the slots depend on: the description's `linked_id` plus the size of a slot."""
    defaults_id: int = 0
    """The CRC of the program's own settings."""

    def pack(self) -> bytes:
        numbers = self.phase, self.refusal, self.received // UNIT_BYTES, self.spare_crc, self.generation
        places = self.current, self.spare, self.length, self.boots, self.slots_id, self.defaults_id
        return _sealed(_FIELDS.pack(self.image_crc, self.description_crc, self.settings.pack(), *numbers, *places))


def _sealed(fields: bytes) -> bytes:
    return fields + zlib.crc32(fields).to_bytes(4, "little")


def _parse(record: bytes) -> StoredState:
    image, description, settings, phase, refusal, units, spare_crc, generation, current, spare, *counts = (
        _FIELDS.unpack_from(record)
    )
    progress = Phase(phase), Refusal(refusal), units * UNIT_BYTES, spare_crc, generation
    return StoredState(
        image, description, DeviceSettings.parse(settings), *progress, Place(current), Place(spare), *counts
    )


class Journal:
    def __init__(self, flash: Flash) -> None:
        self._flash = flash
        self._latest_at = 0
        self._is_clean = False  # whether all that follows the latest record in its page is known to be erased

    def read(self) -> StoredState | None:
        latest, page_bytes = None, self._flash.page_bytes
        for page in 0, page_bytes:
            content = self._flash.read(page, page_bytes)
            for at in range(0, page_bytes - _RECORD_BYTES + 1, _RECORD_BYTES):
                if (record := content[at : at + _RECORD_BYTES]) == _sealed(record[: _FIELDS.size]):
                    state = _parse(record)
                    if latest is None or is_later(state.generation, latest.generation):
                        latest, self._latest_at = state, page + at
        return latest

    def save(self, state: StoredState) -> bool:
        """Raise the state's generation, and record it. If the flash fails, that becomes the state's refusal."""
        state.generation = (state.generation + 1) & 0xFFFF
        record, page_bytes = state.pack(), self._flash.page_bytes
        at, was_clean, self._is_clean = self._latest_at + _RECORD_BYTES, self._is_clean, False
        try:
            if not was_clean or self._latest_at % page_bytes + 2 * _RECORD_BYTES > page_bytes:
                at = page_bytes if self._latest_at < page_bytes else 0
                self._flash.erase(at)
            self._flash.write(at, record)
            self._is_clean = self._flash.read(at, _RECORD_BYTES) == record
        except OSError:
            pass
        if self._is_clean:
            self._latest_at = at
        else:
            state.refusal = Refusal.FLASH
        return self._is_clean
