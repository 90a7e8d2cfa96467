"""Changes devices' settings. For each setting, the newest order that names it holds."""

from collections.abc import Sequence
from typing import Any

from bitfleet._edge.board.fit import RefusedError, check_settings
from bitfleet._edge.link.downlinks import DeviceSettings, Set
from bitfleet._edge.link.reports import Report
from bitfleet._gateway.control.job import Job, Step, Subject


def settings_fields(settings: DeviceSettings) -> dict[str, Any]:
    """A device's settings, as statuses and orders name them."""
    period_ms, heartbeat_s, per_frame, send = settings
    return {"period_s": period_ms / 1000, "per_frame": per_frame, "send": send, "heartbeat_s": heartbeat_s}


def _with_fields(settings: DeviceSettings, fields: dict[str, Any]) -> DeviceSettings:
    merged = settings_fields(settings) | fields
    return DeviceSettings(period_ms=round(1000 * merged.pop("period_s")), **merged)


class SettingsJob(Job):
    rank = 0

    def step(self, subject: Subject, later: Sequence[Job]) -> Step:
        name, current, limits = subject.device.name, subject.report.settings, subject.board.limits
        if not (fields := self._own_fields(later)):
            return self.replaced(name, later[-1])
        if (settings := _with_fields(current, fields)) == current:
            return Step("updated")
        if not limits.sends:
            return Step("needs_cable", "its firmware takes no settings")
        if failure := self.failure(name) or self._objection(subject, settings):
            return Step("failed", failure)
        if not self.order.is_active:
            return self.stopped()
        return Step("pending", "it has not confirmed the settings yet", 0.0, Set(settings))

    def wanted(self, report: Report, later: Sequence[Job]) -> dict[str, Any]:
        current = settings_fields(report.settings)
        return {name: value for name, value in self._own_fields(later).items() if value != current[name]}

    def _own_fields(self, later: Sequence[Job]) -> dict[str, Any]:
        assert self.order.settings
        taken = {name for job in later if job.order.settings for name in job.order.settings.given}
        return {name: value for name, value in self.order.settings.given.items() if name not in taken}

    def _objection(self, subject: Subject, settings: DeviceSettings) -> str | None:
        """Why the device would refuse these settings. Asking it would cost a downlink."""
        if not (image := self.images.find(subject.report.image_crc)):
            return subject.board.limits.broken_bound(settings)
        try:
            check_settings(image.served.model, settings, subject.board.limits, classifier=image.has_classifier)
        except RefusedError as error:
            return str(error)
        return None
