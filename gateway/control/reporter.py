"""What is known of a device from its reports, and the descriptions that like devices share."""

from dataclasses import dataclass
from typing import Any

from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.description import MAX_DESCRIPTION_BYTES, Description, parse_description
from bitfleet._edge.link.device_facts import LinkLimits
from bitfleet._edge.link.downlinks import Command, Sample
from bitfleet._edge.link.reports import WHOLE_BYTES, Report, ReportJoiner
from bitfleet._edge.link.uploads import UploadFragment, UploadJoiner
from bitfleet._gateway.traffic import ReturnPath

_MAX_SHARED_BOARDS = 1000


@dataclass(slots=True)
class Outstanding:
    """The latest downlink to a device, until a report answers it."""

    generation: int
    command: Command
    order_id: str | None
    size: int
    sent_at: float
    repeats: int = 0
    """How many downlinks before it went unanswered."""
    frames: int = 0
    """How many frames of windows have come since."""


@dataclass(slots=True)
class Reporter:
    """A device that has sent a report, or a part of one."""

    report: Report | None = None
    reported_at: float = 0.0
    """0 if the report is an earlier process's."""
    own_board: Description | None = None
    """The description that this device itself has uploaded."""
    path: ReturnPath | None = None
    restored_link: LinkLimits | None = None
    """What an earlier process knew of its link, until it is heard again."""
    wanted: dict[str, Any] | None = None
    outstanding: Outstanding | None = None
    needs_rx2: bool = False
    """Downlinks of the first receive window's size do not reach it."""
    describes: int = 0
    """How often it has answered a request for its description."""
    sampled_bytes: int = 0
    """The size of the last raw window that it sent for an order."""
    _report_parts: ReportJoiner | None = None
    _description_parts: UploadJoiner | None = None

    @property
    def awaits_samples(self) -> bool:
        """Whether an unanswered downlink asks for samples. The device obeys at most one of it and its repeats."""
        return bool(self.outstanding and isinstance(self.outstanding.command, Sample))

    def join_report(self, frame: bytes) -> Report | None:
        """The report that this frame completes. Parts are kept only for a link that splits reports."""
        joiner = self._report_parts or ReportJoiner()
        report = joiner.add(frame)
        if len(frame) < WHOLE_BYTES or (report and report.received):  # a fragment's answer may be its last part alone
            self._report_parts = joiner
        else:
            self._report_parts = None
        return report

    def join_description(self, fragment: UploadFragment) -> bytes | None:
        if fragment.offset + len(fragment.data) > MAX_DESCRIPTION_BYTES:
            raise FrameError(f"a description takes at most {MAX_DESCRIPTION_BYTES:,} bytes")
        if not self._description_parts or self._description_parts.tag != fragment.tag:
            self._description_parts = UploadJoiner(fragment.tag)
        if content := self._description_parts.add(fragment):
            self._description_parts = None
        return content


class Boards:
    """Descriptions by their CRC. If two have the same, neither is shared, and each device is asked for its own."""

    def __init__(self) -> None:
        self.contents: dict[int, bytes] = {}
        self._shared: dict[int, Description | None] = {}

    def add(self, content: bytes) -> Description:
        """Raises FrameError if the bytes are no description."""
        board = parse_description(content)
        if board.crc not in self._shared and not self.is_full:
            self._shared[board.crc], self.contents[board.crc] = board, content
        elif self.contents.get(board.crc, content) != content:
            self._shared[board.crc] = None
            del self.contents[board.crc]
        return self._shared.get(board.crc) or board

    @property
    def is_full(self) -> bool:
        return len(self._shared) >= _MAX_SHARED_BOARDS

    def keep_only(self, crcs: set[int]) -> set[int]:
        """Forget all other descriptions, and return their CRCs."""
        dropped = self._shared.keys() - crcs
        for crc in dropped:
            del self._shared[crc]
            self.contents.pop(crc, None)
        return dropped

    def of(self, reporter: Reporter) -> Description | None:
        if not (report := reporter.report):
            return None
        own = reporter.own_board
        return own if own and own.crc == report.description_crc else self._shared.get(report.description_crc)

    def is_contested(self, crc: int) -> bool:
        return crc in self._shared and crc not in self.contents
