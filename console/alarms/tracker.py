"""Opens and closes alarms. It has no clock, and its callers hold `Writes.lock`.

An alarm opens when its trouble has lasted for the rule's `after_s`, and closes when that ends. It is remembered for
the rule's `quiet_s` more, so that trouble which comes and goes is one alarm, with one message.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple, TypeAlias

from sqlalchemy import func, select

from bitfleet._console.alarms.alarm import Alarm
from bitfleet._console.alarms.digests import Digests
from bitfleet._console.alarms.rules import DEFAULT_RULES, KINDS, Rule
from bitfleet._console.fleet import Device, Fleet, NotFoundError
from bitfleet._console.store import tables
from bitfleet._console.store.writes import Writes
from bitfleet._edge.errors import BitfleetError

_Key: TypeAlias = tuple[int, str]  # a rule's id and a subject

_MAX_RULES = 100
_RETURN_S, _RETURN_INTERVALS = 90, 2  # a device has this long to be heard once its gateway is back


class _Trouble(NamedTuple):
    text: str
    since: float


class Alarms:
    def __init__(self, writes: Writes, fleet: Fleet, digests: Digests, now: float) -> None:
        self._writes, self._fleet, self._digests = writes, fleet, digests
        self._pending: dict[_Key, _Trouble] = {}  # trouble that has no open alarm yet
        self._active: dict[_Key, Alarm] = {}  # the alarms that are open, or still remembered
        with writes.database.reading() as connection:
            self.rules = {row.id: Rule(**row.fields) for row in connection.execute(select(tables.rules).order_by("id"))}
            self._last_id: int = connection.scalar(select(func.max(tables.alarms.c.id))) or 0
            unfinished = select(tables.alarms.c.fields).where(tables.alarms.c.stage.in_(["new", "told", "over"]))
            for alarm in [Alarm(**fields) for fields in connection.scalars(unfinished.order_by("id"))]:
                if alarm.stage != "over":
                    self._active[alarm.rule, alarm.subject] = alarm
                if alarm.stage != "told":
                    digests.add(alarm, now)
        if "has_rules" not in writes.database.settings():
            writes.put(tables.settings, name="has_rules", value="yes")
            for rule in DEFAULT_RULES:
                self.set_rule(None, rule, now)
        self._check_all(now)

    @property
    def remembered(self) -> list[Alarm]:
        """The open alarms, and those that have closed so lately that the store may not know yet."""
        return list(self._active.values())

    @property
    def open(self) -> list[Alarm]:
        return [alarm for alarm in self._active.values() if alarm.closed is None]

    def watched(self, kind: str) -> list[str]:
        """The subjects that have, or have lately had, this kind of trouble."""
        return [name for rule, name in (*self._active, *self._pending) if self.rules[rule].kind == kind]

    # What people do

    def set_rule(self, number: int | None, rule: Rule, now: float) -> int:
        """Replace a rule, or with no number add one. Returns its number."""
        if number is None:
            if len(self.rules) >= _MAX_RULES:
                raise BitfleetError(f"there may be at most {_MAX_RULES} rules")
            number = max(self.rules, default=0) + 1
        elif not rule.enabled or (self._rule(number).kind, self._rule(number).label) != (rule.kind, rule.label):
            self._drop_alarms(number, now)
        self.rules[number] = rule
        self._writes.put(tables.rules, id=number, fields=asdict(rule))
        self._check_all(now)
        return number

    def delete_rule(self, number: int, now: float) -> None:
        self._drop_alarms(number, now)
        del self.rules[number]
        self._writes.delete(tables.rules, id=number)

    def acknowledge(self, alarm: Alarm, who: str, now: float) -> None:
        if alarm.acknowledged is None:
            alarm.acknowledged, alarm.acknowledged_by = now, who
            alarm.closed = None if alarm.cleared is None else now
            alarm.save(self._writes)

    # What happens

    def check(self, device: Device, at: float | None, now: float) -> None:
        """Apply the rules to a device that changed `at` this time, or with None to one that has not changed."""
        for number, rule in self.rules.items():
            if rule.enabled and (find := KINDS[rule.kind].find):
                key = number, device.name
                is_open = (alarm := self._active.get(key)) is not None and alarm.cleared is None
                text = find(rule, device, is_open) if not device.is_removed and rule.matches(device.name) else None
                if text or is_open or key in self._pending:
                    began = at or (text and KINDS[rule.kind].began(rule, device)) or now
                    self._observe(key, text, min(began, now), now)

    def tick(self, others: Mapping[str, Mapping[str, str | None]], now: float) -> None:
        """`others` has the troubles that are not the fleet's, by kind and subject. None says that one has ended."""
        troubles = {**others, "gateway": self._gateway_troubles()}
        for number, rule in self.rules.items():
            for subject, text in troubles.get(rule.kind, {}).items() if rule.enabled else ():
                self._observe((number, subject), text if rule.matches(subject) else None, now, now)
        for key in [key for key, trouble in self._pending.items() if self._is_ripe(key, trouble, now, now)]:
            self._open(key, self._pending.pop(key), now)
        for key, alarm in list(self._active.items()):
            is_finished = alarm.stage == "told" and alarm.closed is not None
            if is_finished and now - (alarm.cleared or now) >= self.rules[alarm.rule].quiet_s:
                del self._active[key]
                alarm.stage = "done" if KINDS[alarm.kind].latches else "over"
                alarm.save(self._writes)
                if alarm.stage == "over":
                    self._digests.add(alarm, now)
        self._digests.tick(now)

    def _gateway_troubles(self) -> dict[str, str | None]:
        """A retired gateway stays offline for good, so one is in trouble only while devices or a partner need it."""
        gateways, served = self._fleet.gateways, Counter[str]()
        if not all(status.online for status in gateways.values()):
            served.update(device.status.gateway for device in self._fleet.devices.values() if not device.is_removed)
        partners = {name for status in gateways.values() if status.online for name in status.partners}
        troubles: dict[str, str | None] = dict.fromkeys(self.watched("gateway"))
        for name in (name for name, status in gateways.items() if not status.online):
            if name in partners:
                troubles[name] = "The gateway is offline, so it cannot stand by for its partner"
            elif served[name]:
                troubles[name] = "The gateway is offline, so its devices are not heard"
        return troubles

    def _observe(self, key: _Key, text: str | None, at: float, now: float) -> None:
        if text is None and (trouble := self._pending.pop(key, None)) and self._is_ripe(key, trouble, at, now):
            self._open(key, trouble, now)  # it began and ended between two ticks, or while the console was away
        alarm = self._active.get(key)
        if alarm is None or alarm.cleared is not None:
            if text is not None:
                self._pending[key] = _Trouble(text, self._pending[key].since if key in self._pending else at)
        elif text is None:
            alarm.cleared = now
            alarm.closed = None if KINDS[alarm.kind].latches and alarm.acknowledged is None else now
            alarm.save(self._writes)
        elif text != alarm.text:
            alarm.text = text
            alarm.save(self._writes)

    def _is_ripe(self, key: _Key, trouble: _Trouble, at: float, now: float) -> bool:
        """Whether trouble that has lasted until `at` deserves an alarm. A gateway's outage is no device's silence."""
        rule = self.rules[key[0]]
        if rule.kind == "silence":
            device = self._fleet.devices[key[1]]
            gateway, interval_s = self._fleet.gateway_of(device), device.status.heartbeat_s or device.status.interval_s
            if not gateway.online or now - gateway.since < max(_RETURN_S, _RETURN_INTERVALS * interval_s):
                return False
        return max(at - trouble.since, 0) >= rule.after_s

    def _open(self, key: _Key, trouble: _Trouble, now: float) -> None:
        rule = self.rules[key[0]]
        if (alarm := self._active.get(key)) is None:
            self._last_id += 1
            alarm = self._active[key] = Alarm(self._last_id, key[0], rule.kind, key[1], trouble.text, trouble.since)
            self._digests.add(alarm, now)
        else:
            if alarm.stage == "told" and now - (alarm.cleared or now) >= rule.quiet_s:
                alarm.stage, alarm.opened = "new", trouble.since  # nobody has acknowledged its last occurrence
                self._digests.add(alarm, now)
            if KINDS[rule.kind].latches:
                alarm.acknowledged = alarm.acknowledged_by = None
            alarm.text, alarm.cleared, alarm.closed, alarm.count = trouble.text, None, None, alarm.count + 1
        alarm.save(self._writes)

    def _check_all(self, now: float) -> None:
        for device in self._fleet.devices.values():
            self.check(device, None, now)

    def _rule(self, number: int) -> Rule:
        if number not in self.rules:
            raise NotFoundError(f"there is no rule {number}")
        return self.rules[number]

    def _drop_alarms(self, number: int, now: float) -> None:
        """Close a rule's alarms, with no message."""
        self._rule(number)
        self._pending = {key: trouble for key, trouble in self._pending.items() if key[0] != number}
        for key in [key for key in self._active if key[0] == number]:
            alarm = self._active.pop(key)
            alarm.closed, alarm.stage = alarm.closed or now, "done"
            alarm.save(self._writes)
