"""Gathers each rule's alarms into messages, so that trouble on hundreds of devices is told in one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from bitfleet._console.alarms.alarm import Alarm, Stage
from bitfleet._console.alarms.rules import KINDS
from bitfleet._console.history.days import Calendar
from bitfleet._console.store.writes import Writes
from bitfleet._edge.service.incidents import one_line

Send: TypeAlias = Callable[[str, str, str, float], None]
"""Takes a message's title, its body, its type in apprise's terms, and the time."""

_MAX_GATHERS = 10  # a steady trickle of alarms delays a message by at most this many times `gather_s`
_MAX_LINES = 15


@dataclass
class _Digest:
    alarms: list[Alarm] = field(default_factory=list)
    first_at: float = 0.0
    last_at: float = 0.0
    sent_at: float = -math.inf


class Digests:
    def __init__(self, writes: Writes, calendar: Calendar, url: str | None, send: Send) -> None:
        self._writes, self._calendar, self._url, self._send = writes, calendar, url, send
        self._digests: dict[tuple[int, str, Stage], _Digest] = {}

    def add(self, alarm: Alarm, now: float) -> None:
        """Tell of an alarm that is new, or over."""
        digest = self._digests.setdefault((alarm.rule, alarm.kind, alarm.stage), _Digest())
        digest.first_at, digest.last_at = digest.first_at if digest.alarms else now, now
        digest.alarms.append(alarm)

    def tick(self, now: float) -> None:
        for (_, name, stage), digest in self._digests.items():
            kind = KINDS[name]
            # A clock that is set back must not hold a message, so these are distances in time.
            since_first_s, since_last_s = abs(now - digest.first_at), abs(now - digest.last_at)
            is_gathered = since_last_s >= kind.gather_s or since_first_s >= _MAX_GATHERS * kind.gather_s
            if digest.alarms and is_gathered and abs(now - digest.sent_at) >= kind.interval_s:
                alarms, digest.alarms = [alarm for alarm in digest.alarms if alarm.stage == stage], []
                if alarms:
                    digest.sent_at = now
                    self._tell(kind.title, alarms, now)

    def _tell(self, title: str, alarms: list[Alarm], now: float) -> None:
        is_new, lines = alarms[0].stage == "new", []
        for alarm in alarms[:_MAX_LINES]:
            when = self._calendar.local(alarm.opened if is_new else alarm.cleared or now)
            lines.append(f"{alarm.subject}: {alarm.text} ({'since' if is_new else 'ended'} {when:%a %H:%M})")
        lines += [f"and {len(alarms) - _MAX_LINES:,} more"] * (len(alarms) > _MAX_LINES)
        lines += [f"{self._url.rstrip('/')}/alarms"] if self._url else []
        title = f"{title}{'' if is_new else ' is over'}: {alarms[0].subject}"
        title += f" and {len(alarms) - 1:,} more" * (len(alarms) > 1)
        self._send(one_line(title), "\n".join(map(one_line, lines)), "warning" if is_new else "success", now)
        for alarm in alarms:
            alarm.stage = "told" if is_new else "done"
            alarm.save(self._writes)
