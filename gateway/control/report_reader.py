"""Reads devices' reports and descriptions into their statuses, and keeps both for the next process."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from bitfleet._edge.board.fit import max_sampled_windows
from bitfleet._edge.errors import FrameError
from bitfleet._edge.link.description import Description
from bitfleet._edge.link.device_facts import LinkLimits
from bitfleet._edge.link.reports import Phase, Report, ReportJoiner, is_later, pack_report
from bitfleet._edge.link.samples import window_bytes
from bitfleet._edge.link.topics import Topics
from bitfleet._gateway.control import pacing
from bitfleet._gateway.control.images import Images
from bitfleet._gateway.control.jobs import Retained
from bitfleet._gateway.control.reporter import Boards, Reporter
from bitfleet._gateway.control.settings_job import settings_fields
from bitfleet._gateway.routing.device import TrackedDevice
from bitfleet._gateway.routing.device_table import DeviceTable
from bitfleet._gateway.routing.records import Reported

_REPORT_KEY = "#report "  # before a device's name. No topic starts so.


class ReportReader:
    def __init__(self, topics: Topics, table: DeviceTable, images: Images, to_publish: list[Retained]) -> None:
        self.reporters: dict[str, Reporter] = {}
        self.boards, self.images = Boards(), images
        self.unsaved: set[str] = set()  # the devices whose reports are to be saved, if there is any order
        self._topics, self._table, self._to_publish = topics, table, to_publish
        self._saved_keys: set[str] = set()
        self._dropped_keys: set[str] = set()  # saved, and to be deleted
        self._retained_boards: set[int] = set()

    def take_report(self, device: TrackedDevice, reporter: Reporter, report: Report, now: float) -> None:
        earlier, reporter.report, reporter.reported_at = reporter.report, report, now
        if report.battery is not None:
            self._table.note_battery(device.name, report.battery)
        if earlier is None or earlier.settings != report.settings:  # a longer period must not put it offline
            device.interval_s = max(device.interval_s or 0, report.settings.period_ms / 1000) or device.interval_s
        is_different = earlier is None or _identity(earlier) != _identity(report)
        if is_different or (earlier and earlier.generation != report.generation):
            self.unsaved.add(device.name)
            if is_different or report.phase == Phase.IDLE:  # each fragment of a transfer is not worth a status
                self._table.schedule_status(device.name)
        self._retain_board(report.description_crc)

    def take_description(self, content: bytes, *, retained: bool = False) -> Description:
        """Raises FrameError if the bytes are no description."""
        if self.boards.is_full:
            self._drop_unused_boards()
        known = len(self.boards.contents)
        board = self.boards.add(content)
        if retained:
            self._retained_boards.add(board.crc)
        for name, reporter in self.reporters.items() if len(self.boards.contents) != known else ():
            if reporter.report and reporter.report.description_crc == board.crc:
                self._table.schedule_status(name)
        return board

    def status_fields(self, name: str, used_today: int) -> Reported | None:
        if not (reporter := self.reporters.get(name)) or not (report := reporter.report):
            return None
        board, image = self.boards.of(reporter), self.images.find(report.image_crc)
        return Reported(
            board.limits.firmware if board else None,
            board.runtime if board else None,
            image and image.served.version,
            settings_fields(report.settings),
            reporter.wanted or {},
            self._bounds(board, report) if board else None,
            self.link_of(reporter)._replace(used_today=used_today),
            pack_report(report),
        )

    def link_of(self, reporter: Reporter) -> LinkLimits:
        image = self.images.find(reporter.report.image_crc) if reporter.report else None
        signal = image.served.model.encoder.signal if image else None
        size = window_bytes(signal.window, signal.n_channels) if signal else reporter.sampled_bytes
        return pacing.link_of(reporter, self.boards.of(reporter), size)

    def restore(self, name: str, reported: Reported) -> None:
        """Adopt the report in an earlier process's status, unless this process has a later one."""
        with suppress(FrameError):
            report, reporter = ReportJoiner().add(reported.report), self.reporters.setdefault(name, Reporter())
            if report and not reporter.reported_at:
                if not (reporter.report and is_later(reporter.report.generation, report.generation)):
                    reporter.report = report
                reporter.wanted, reporter.restored_link = reported.wanted or None, reported.downlinks

    def forget(self, name: str) -> None:
        self.reporters.pop(name, None)
        self.unsaved.add(name)

    def note_disconnection(self) -> None:
        self._retained_boards.clear()

    def note_connection(self) -> None:
        for crc in self._reported_boards():
            self._retain_board(crc)

    def take_unsaved(self, *, has_orders: bool) -> dict[str, bytes]:
        """The rows to write to disk, where an empty one deletes its key. With no order, all are deleted."""
        rows = dict.fromkeys(self._dropped_keys if has_orders else self._saved_keys, b"")
        self._saved_keys -= rows.keys()
        self._dropped_keys.clear()
        for name in self.unsaved if has_orders else ():
            report = reporter.report if (reporter := self.reporters.get(name)) else None
            rows[_REPORT_KEY + name] = pack_report(report) if report else b""
            if report and (topic := self._topics.board(report.description_crc)) not in self._saved_keys:
                rows[topic] = self.boards.contents.get(report.description_crc, b"")
        self.unsaved.clear()
        for key, row in rows.items():
            (self._saved_keys.add if row else self._saved_keys.discard)(key)
        return rows

    def restore_saved(self, rows: Mapping[str, bytes]) -> None:
        for key, row in rows.items():
            if key.startswith(_REPORT_KEY):
                self.reporters[key.removeprefix(_REPORT_KEY)] = Reporter(ReportJoiner().add(row))
            elif key.startswith(self._topics.boards):
                self.boards.add(row)
            else:
                continue
            self._saved_keys.add(key)

    def _drop_unused_boards(self) -> None:
        """Otherwise one device that kept changing its description would leave no room for those of the others."""
        for crc in self.boards.keep_only(self._reported_boards()):
            if crc in self._retained_boards:
                self._retained_boards.remove(crc)
                self._to_publish.append(Retained(self._topics.board(crc), b""))
            self._dropped_keys |= self._saved_keys & {self._topics.board(crc)}

    def _reported_boards(self) -> set[int]:
        return {reporter.report.description_crc for reporter in self.reporters.values() if reporter.report}

    def _retain_board(self, crc: int) -> None:
        """Keep a description on the broker, for the next process and for other gateways."""
        if crc not in self._retained_boards and (content := self.boards.contents.get(crc)):
            self._retained_boards.add(crc)
            self._to_publish.append(Retained(self._topics.board(crc), content))

    def _bounds(self, board: Description, report: Report) -> dict[str, Any]:
        limits, image = board.limits, self.images.find(report.image_crc)
        return {
            "period_s": [limits.min_period_ms / 1000, limits.max_period_ms / 1000],
            "per_frame": [1, limits.max_per_frame],
            "heartbeat_s": [0, limits.max_heartbeat_s],
            "send": limits.send_names,
        } | ({"windows": [1, max_sampled_windows(image.served.model.encoder.signal, limits)]} if image else {})


def _identity(report: Report) -> tuple[object, ...]:
    return report.image_crc, report.description_crc, report.settings
