"""How large a downlink may be, and whether it may be sent now.

A device listens only after it has sent, so a downlink always answers an uplink. Only one is outstanding. A report with
a later generation answers it, and a report with the same generation shows that it was lost. A device repeats a lost
report by itself, so on a thin link the gateway waits for that before it repeats a downlink blindly.
"""

from bitfleet._edge.board.tables import usual_table_bytes
from bitfleet._edge.link.description import MIN_PAYLOAD_BYTES, Description, FirmwareLimits
from bitfleet._edge.link.device_facts import LinkLimits
from bitfleet._edge.link.downlinks import Command, Fragment, Start, pack_downlink
from bitfleet._edge.link.order_cost import DAY_S, STARTING_SHARE
from bitfleet._edge.link.regions import DUTY_PERIOD_S
from bitfleet._gateway.control.budget import Budget
from bitfleet._gateway.control.reporter import Outstanding, Reporter
from bitfleet._gateway.traffic import RadioPath, SerialPath

_ROUND_TRIP_S = 1.0  # a report that comes sooner after a downlink may have crossed it
_BLIND_FRAMES = 3
_MAX_DOUBLINGS = 5
_THIN_BYTES = 242  # a device that takes no more is on a radio, even if a bridge brings its frames over MQTT
_REPORT_RETRIES = 3.5  # in units of `retry_s`, the time in which a device repeats a report twice
_NARROW_AFTER = 5  # unanswered downlinks
_CONFIRMING_DOWNLINKS = 3
_SERIAL_BACKLOG_S = 0.5
# Transfers that have begun go before new ones, and neither can use up the duty cycle that a confirmation needs.
_SHARES: dict[type, float] = {Start: STARTING_SHARE, Fragment: 0.9}


def link_of(reporter: Reporter, board: Description | None, window_bytes: int) -> LinkLimits:
    """`window_bytes` is the size of one of the device's raw windows, or 0 if that is not known."""
    limit, path = board.limits.downlink_bytes if board else MIN_PAYLOAD_BYTES, reporter.path
    table_bytes = usual_table_bytes(board.counts) if board else 0
    if not isinstance(path, RadioPath):
        return reporter.restored_link or LinkLimits(limit, table_bytes=table_bytes)
    size = min(limit, path.max_bytes, path.region.rx2_bytes if reporter.needs_rx2 else limit)
    duty_s = round(path.region.duty_s(size, path.spreading_factor), 1)
    window_s = round(path.region.upload_s(window_bytes, path.spreading_factor), 2)
    return LinkLimits(size, path.per_day, path.radio_gateway, duty_s, 0, table_bytes, window_s, path.sample_s_per_day)


def may_repeat(outstanding: Outstanding, reporter: Reporter, board: Description | None, now: float) -> bool:
    limits = board.limits if board else FirmwareLimits()
    waited_s, patience = now - outstanding.sent_at, 1 << min(outstanding.repeats, _MAX_DOUBLINGS)
    if waited_s < 0:  # the clock was set back
        return True
    if reporter.reported_at - outstanding.sent_at >= _ROUND_TRIP_S * patience:
        return True
    is_thin = isinstance(reporter.path, RadioPath) or limits.downlink_bytes <= _THIN_BYTES
    enough_s = _REPORT_RETRIES * limits.retry_s if is_thin else _ROUND_TRIP_S * patience
    return outstanding.frames >= _BLIND_FRAMES * patience and waited_s >= enough_s


def note_failure(reporter: Reporter, *, refused: bool) -> None:
    """A downlink was refused or went unanswered. If its size was right for RX1, the server may use only RX2."""
    outstanding, path = reporter.outstanding, reporter.path
    if outstanding and isinstance(path, RadioPath) and (refused or outstanding.repeats + 1 >= _NARROW_AFTER):
        reporter.needs_rx2 |= path.region.rx2_bytes < outstanding.size <= path.max_bytes


def obstacle(
    budget: Budget, device: str, reporter: Reporter, command: Command, trial_s: float | None, now: float
) -> str | None:
    """Why a downlink must wait. `trial_s` is given if it would start a trial of that length."""
    path = reporter.path
    if isinstance(path, SerialPath) and path.backlog_s(now) > _SERIAL_BACKLOG_S:
        return "its serial line is busy"
    if not isinstance(path, RadioPath):
        return None
    if not path.topic:
        return "`lorawan.topic` does not show where its downlinks go"
    if path.per_day:
        needed = min(path.per_day, _CONFIRMING_DOWNLINKS) if trial_s and trial_s < 2 * DAY_S else 1
        if budget.used_today(device, now) + needed > path.per_day:
            return f"it has used its allowance of {path.per_day} downlinks a day"
    used_s = budget.duty_used(path.radio_gateway, now)
    allowed_s = DUTY_PERIOD_S * _SHARES.get(type(command), 1.0)
    if used_s + path.region.duty_s(len(pack_downlink(0, command)), path.spreading_factor) > allowed_s:
        return "its radio gateway has used its duty cycle"
    return None
