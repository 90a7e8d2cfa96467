"""Uses sequence numbers to detect lost, late and duplicate frames, and to tell them from a reboot.

For the current boot, a ring buffer holds the last 128 sequence numbers. Each is either missing, and counted as lost,
or has a digest of the body that arrived. The previous boot's buffer is kept too, since one of its frames may still
arrive after the reboot.

A device that restarts at every wake sends number 0 again and again, often with the same body. Those frames are told
from duplicates by their spacing, or by how many there are.
"""

from array import array
from typing import NamedTuple

from bitfleet._gateway.traffic import FrameOrder

_HISTORY = 128
_MODULUS = 1 << 16
_UNSEEN, _MISSING = 0, 1  # entries of the ring buffer; every digest is greater than both
_LONG_GAP = 1024  # a jump this long that lands near 0 is taken for a reboot
_MAX_COPY_DELAY_S, _MAX_COPIES = 10, 2  # a frame 0 that is repeated later or more often than this is a reboot


class Checkpoint(NamedTuple):
    """The newest frame that a process had counted. It may have served up to `max_unreported` more before it ended."""

    boot: int
    seq: int
    max_unreported: int


def distance(seq: int, origin: int) -> int:
    """How far `seq` is ahead of `origin`, in serial number arithmetic. It is negative if `seq` is behind."""
    return (seq - origin + _MODULUS // 2) % _MODULUS - _MODULUS // 2


def is_newer(frame: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one frame's boot and sequence number come after another's. A different boot counts as a later one."""
    return frame[0] != other[0] or distance(frame[1], other[1]) > 0


def _follows(seq: int, origin: int) -> bool:
    """Whether `seq` continues the sequence that had reached `origin`, perhaps after a gap."""
    ahead = distance(seq, origin)
    return ahead > 0 and (ahead < _LONG_GAP or seq >= _HISTORY)


class _BootHistory:
    """The recent frames of one boot."""

    __slots__ = ("boot", "digests", "newest")

    def __init__(self, boot: int, seq: int, digest: int) -> None:
        self.boot, self.newest = boot, seq
        self.digests = array("H", [_UNSEEN]) * _HISTORY
        self.digests[seq % _HISTORY] = digest

    def fits(self, boot: int, seq: int, digest: int) -> bool:
        """Whether a frame is close to the newest one, and consistent with the frames received so far."""
        ahead = distance(seq, self.newest)
        if boot != self.boot or abs(ahead) >= _HISTORY:
            return False
        stored = self.digests[seq % _HISTORY]
        # Sequence numbers start at 0, so a 0 that was not missing means a reboot.
        return ahead > 0 or stored in (digest, _MISSING) or (stored == _UNSEEN and (seq != 0 or self.newest < 4))


class SequenceTracker:
    """Counts one device's lost frames, duplicates and reboots."""

    __slots__ = (
        "_current", "_previous", "_previous_advanced", "_restored", "_starts", "duplicates", "lost", "reboots",
        "started_at",
    )  # fmt: skip

    def __init__(
        self, lost: int = 0, duplicates: int = 0, reboots: int = 0, restored: Checkpoint | None = None
    ) -> None:
        self.lost, self.duplicates, self.reboots, self._restored = lost, duplicates, reboots, restored
        self._starts = 0  # how many frames had number 0 since the device last ran for long
        self.started_at = 0.0  # when the last of those arrived
        self._current: _BootHistory | None = None
        self._previous: _BootHistory | None = None
        self._previous_advanced = False  # the last frame continued the previous boot's sequence

    @property
    def faults(self) -> tuple[int, int, int]:
        return self.lost, self.duplicates, self.reboots

    def checkpoint(self, max_unreported: int) -> Checkpoint | None:
        return Checkpoint(self._current.boot, self._current.newest, max_unreported) if self._current else self._restored

    def skip(self, boot: int, seq: int) -> None:
        """An earlier process has counted this frame, even if its last status does not say so."""
        if (restored := self._restored) and is_newer((boot, seq), (restored.boot, restored.seq)):
            self._restored = Checkpoint(boot, seq, restored.max_unreported)

    def has_seen(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint's frame is among the recent frames that arrived here."""
        history, (boot, seq, _) = self._current, checkpoint
        is_recent = history and history.boot == boot and -_HISTORY < distance(seq, history.newest) <= 0
        return bool(history and is_recent and history.digests[seq % _HISTORY] > _MISSING)

    def observe(self, boot: int, seq: int, body: bytes, time: float, *, redelivered: bool = False) -> FrameOrder:
        """Count one frame. `redelivered` means that a broker or the spool may have delivered it before."""
        digest = hash(body) & 0xFFFF | 2
        current, previous = self._current, self._previous
        previous_advanced, self._previous_advanced = self._previous_advanced, False
        has_restarted = False
        if seq >= _HISTORY:
            self._starts = 0
        elif seq == 0 and not redelivered:
            is_late_copy = self._starts > 0 and time - self.started_at > _MAX_COPY_DELAY_S
            has_restarted = is_late_copy or self._starts > _MAX_COPIES
            self._starts, self.started_at = self._starts + 1, time
        if current is None:
            return self._resume(boot, seq, digest)
        if has_restarted:
            return self._reboot(boot, seq, digest)
        if (seq == current.newest + 1 and boot == current.boot) or current.fits(boot, seq, digest):
            return self._insert(current, seq, digest)
        if previous and previous.fits(boot, seq, digest):
            if self._insert(previous, seq, digest) is FrameOrder.REPEAT:
                return FrameOrder.REPEAT
            if seq == previous.newest and (previous_advanced or boot == current.boot):
                # The previous sequence continues, so what looked like a reboot was one stray frame.
                self._current, self._previous = previous, None
                self.reboots -= 1
                return FrameOrder.NEXT
            self._previous_advanced = seq == previous.newest
            return FrameOrder.LATE
        if redelivered and any(
            history and history.boot == boot and distance(seq, history.newest) <= -_HISTORY
            for history in (current, previous)
        ):
            self.duplicates += 1
            return FrameOrder.REPEAT
        if boot == current.boot and _follows(seq, current.newest):
            return self._insert(current, seq, digest)
        return self._reboot(boot, seq, digest)

    def _resume(self, boot: int, seq: int, digest: int) -> FrameOrder:
        """Count this process's first frame. Those between the earlier process's last frame and this one were lost."""
        if (restored := self._restored) and boot == restored.boot:
            last_served = (restored.seq + restored.max_unreported) % _MODULUS
            if _follows(seq, last_served):
                self._current = _BootHistory(boot, last_served, _UNSEEN)
                return self._insert(self._current, seq, digest)
        elif restored:
            self.reboots += 1
        self._current = _BootHistory(boot, seq, digest)
        return FrameOrder.NEXT

    def _reboot(self, boot: int, seq: int, digest: int) -> FrameOrder:
        self._current, self._previous = _BootHistory(boot, seq, digest), self._current
        self.reboots += 1
        return FrameOrder.NEXT

    def _insert(self, history: _BootHistory, seq: int, digest: int) -> FrameOrder:
        ahead, stored = distance(seq, history.newest), history.digests[seq % _HISTORY]
        if ahead > 1:
            for steps_back in range(1, min(ahead, _HISTORY)):
                history.digests[(seq - steps_back) % _HISTORY] = _MISSING
        history.digests[seq % _HISTORY] = digest
        if ahead > 0:
            self.lost += ahead - 1
            history.newest = seq
            if history is self._current and self._previous and history.digests[(seq + 1) % _HISTORY] > _MISSING:
                self._previous = None  # the buffer has wrapped, so no frame of the previous boot is still in transit
            return FrameOrder.NEXT
        if stored == digest:
            self.duplicates += 1
            return FrameOrder.REPEAT
        self.lost -= stored == _MISSING
        return FrameOrder.LATE
