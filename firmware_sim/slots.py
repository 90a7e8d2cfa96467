"""A device's two slots: writing a transfer into one, and checking what one holds. It mirrors bf_slots.c."""

import zlib
from collections.abc import Callable
from functools import lru_cache

from bitfleet._edge import blob
from bitfleet._edge.blob.container import MAGIC, split
from bitfleet._edge.board import fit
from bitfleet._edge.board.fit import RefusedError
from bitfleet._edge.board.tables import short_table_end
from bitfleet._edge.errors import BlobError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.description import Description
from bitfleet._edge.link.downlinks import UNIT_BYTES, Fragment, Start
from bitfleet._edge.link.reports import Phase, Refusal
from bitfleet._firmware_sim import journal
from bitfleet._firmware_sim.flash import Flash
from bitfleet._firmware_sim.journal import Journal, Place, StoredState

Verifier = Callable[[bytes, bytes], bool]
"""Given a device image and the signature that came with it, says whether the device may run it."""

_unpack = lru_cache(maxsize=8)(blob.unpack)  # so that a fleet's devices share a model


class Slots:
    def __init__(self, flash: Flash, records: Journal, board: Description, verify: Verifier | None) -> None:
        self._flash, self._journal, self._board, self._verify = flash, records, board, verify

    def write(self, state: StoredState, command: Start | Fragment) -> None:
        """Add a command's bytes to the free slot, and count them in `state`, which the caller must save."""
        is_start = isinstance(command, Start)
        if state.phase == Phase.TRIAL or not (is_start or state.phase == Phase.RECEIVING):
            raise RefusedError(Refusal.OUT_OF_TURN)
        at, length = (0, command.length) if isinstance(command, Start) else (state.received, state.length)
        if length > self._board.limits.slot_bytes:
            raise RefusedError(Refusal.SLOT)
        if (end := at + len(command.data)) >= length + UNIT_BYTES:
            raise RefusedError(Refusal.MALFORMED)
        # If the power fails among the writes, the transfer resumes at the start of this page, and so erases it again.
        state.spare = Place.SECOND_SLOT if state.current == Place.FIRST_SLOT else Place.FIRST_SLOT
        page_bytes, slot = self._flash.page_bytes, self._offset(state.spare)
        state.phase, state.length, state.received = Phase.RECEIVING, length, at - at % page_bytes
        state.spare_crc = state.boots = 0
        if not self._journal.save(state):
            raise RefusedError(Refusal.FLASH)
        try:
            for page in range(state.received, end, page_bytes):
                if page >= at:
                    self._flash.erase(slot + page)
                self._flash.write(slot + max(page, at), command.data[max(page - at, 0) : page + page_bytes - at])
        except OSError:
            raise RefusedError(Refusal.FLASH) from None
        state.received = end

    def received_crc(self, state: StoredState) -> int:
        return zlib.crc32(self._flash.read(self._offset(state.spare), state.received), state.length)

    def load(self, state: StoredState) -> tuple[Model, int]:
        """Check the model in the current slot, and return it with its image's CRC."""
        board, data = self._board, self._flash.read(self._offset(state.current), self._board.limits.slot_bytes)
        if data.startswith(MAGIC) and board.blob_version < data[len(MAGIC)] < 128:
            raise RefusedError(Refusal.VERSION)
        try:
            image = data[: len(data) - len(split(memoryview(data))[1])]
            model = _unpack(image)
            if not fit.can_run_tree(model, board.limits):
                raise RefusedError(Refusal.IMAGE)
            fit.check_signal(model.encoder.signal, board)
            end = short_table_end(data, len(image), board.n_channels) if board.counts else len(image)
        except BlobError:
            raise RefusedError(Refusal.IMAGE) from None
        if state.phase == Phase.TRIAL and self._verify and not self._verify(image, data[end : state.length]):
            raise RefusedError(Refusal.SIGNATURE)
        return model, fit.image_crc(image)

    def _offset(self, slot: Place) -> int:
        return journal.PAGES * self._flash.page_bytes + slot * self._board.limits.slot_bytes
