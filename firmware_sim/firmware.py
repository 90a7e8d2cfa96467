"""The firmware of an emulated device that takes downlinks: its limits, its settings and its reports."""

import math
from dataclasses import replace
from functools import lru_cache

from bitfleet._edge.board import fit
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link import reports
from bitfleet._edge.link.description import MIN_PAYLOAD_BYTES, Description, FirmwareLimits
from bitfleet._edge.link.downlinks import DeviceSettings
from bitfleet._firmware_sim.links import Load, RadioLink
from bitfleet._firmware_sim.policy import Policy, SendSchedule, fitted_schedule
from bitfleet._firmware_sim.updater import python_board

MAX_UPLOAD_FRAME_BYTES = 1024  # so that a fragment of samples holds up no other device for long

_QUICK_RETRY_S = 2  # where airtime is not scarce, a lost report or downlink should cost little time


def settings_of(schedule: SendSchedule) -> DeviceSettings:
    policy = schedule.policy
    return DeviceSettings(round(1000 * (policy.period_s or 0)), policy.heartbeat_s, policy.per_frame, schedule.send)


def downlink_limit(link: RadioLink) -> int:
    return min(link.downlink_bytes, FirmwareLimits.downlink_bytes)


@lru_cache(maxsize=64)
def board_of(schedule: SendSchedule, version: str = "") -> Description:
    """The description of a device that starts with this schedule. An error says why there can be no such device."""
    link, limits = schedule.link, FirmwareLimits(firmware=version)
    if link.payload_bytes < MIN_PAYLOAD_BYTES:
        raise BitfleetError(f"reports need {MIN_PAYLOAD_BYTES} bytes, and {link.name} carries {link.payload_bytes}")
    limits = replace(
        limits,
        uplink_bytes=min(link.payload_bytes, limits.uplink_bytes),
        downlink_bytes=downlink_limit(link),
        retry_s=limits.retry_s if link.collides else _QUICK_RETRY_S,
    )
    fit.check_frames(schedule.model, settings_of(schedule), limits)
    return python_board(schedule.model, limits)


def can_report(schedule: SendSchedule) -> bool:
    try:
        board_of(schedule)
    except BitfleetError:
        return False
    return True


@lru_cache(maxsize=64)
def schedule_for(model: Model, settings: DeviceSettings, link: RadioLink) -> SendSchedule:
    """What a device does with settings that it has accepted. It is cached, so that a fleet's devices share it."""
    is_plain = settings.send == "bits" or (settings.send == "compact" and model.codebook is None)
    plain = "features" if model.encoder.hyperplanes is None else "bits"
    period_s = max(settings.period_ms, settings.per_frame) / 1000 if settings.period_ms else None
    policy = Policy(plain if is_plain else settings.send, settings.per_frame, period_s, settings.heartbeat_s)
    return fitted_schedule(model, policy, link)


def report_sizes(link: RadioLink) -> list[int]:
    """The sizes of the frames of one report."""
    room = max(1, (link.payload_bytes - reports.HEADER_BYTES) // reports.PART_BYTES)
    parts = [min(room, reports.PARTS - first) for first in range(0, reports.PARTS, room)]
    return [reports.HEADER_BYTES + reports.PART_BYTES * count for count in parts]


def report_load(link: RadioLink, period_s: float) -> Load:
    """The load of an idle device's reports. One follows every so many frames, and others fill a long wait for that."""
    seconds = reports.REPORT_FRAMES * period_s
    return _one_report(link).times(math.ceil(seconds / FirmwareLimits.report_s) / seconds)


@lru_cache(maxsize=16)
def _one_report(link: RadioLink) -> Load:
    return link.load(report_sizes(link), 1)
