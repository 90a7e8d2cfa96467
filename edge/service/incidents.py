"""A service's rate-limited log. Every failure is reported here, so none is silent.

An incident is something that happened once, such as a bad frame. A problem is a condition that lasts, such as a lost
connection, and it fails the health check until it is cleared.
"""

import logging
from collections import Counter

_MAX_LINES_PER_REASON = 5  # in each period
_PERIOD_S = 60
_MAX_LINE_LENGTH = 600


class IncidentLog:
    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self.incidents: Counter[str] = Counter()  # by reason
        self.problems: dict[str, str] = {}  # by the component that has the problem
        self._lines: Counter[str] = Counter()  # in this period, by reason, whether or not they were logged
        self._period_start = 0.0

    def incident(self, reason: str, text: str, count: int = 1) -> None:
        """Count an incident, and log it unless its reason has reached the rate limit."""
        self.incidents[reason] += count
        self._lines[reason] += 1
        if self._lines[reason] <= _MAX_LINES_PER_REASON:
            self._log.warning("%s: %s", reason, one_line(text))

    def problem(self, component: str, reason: str, text: str) -> None:
        """Set a component's problem, and count it as an incident. It is logged only if its text has changed."""
        if self.problems.get(component) == text:
            self.incidents[reason] += 1
        else:
            self.problems[component] = text
            self.incident(reason, text)

    def clear_problem(self, component: str) -> None:
        self.problems.pop(component, None)

    def info(self, text: str) -> None:
        self._log.info("%s", one_line(text))

    def tick(self, now: float) -> None:
        if abs(now - self._period_start) >= _PERIOD_S:
            self._period_start = now
            self.summarise()

    def summarise(self) -> None:
        """Log how many lines the rate limit suppressed, and start a new period."""
        period, self._lines = self._lines, Counter()
        for reason, lines in list(period.items()):  # a copy, since the metrics server reports from other threads
            if (suppressed := lines - _MAX_LINES_PER_REASON) > 0:
                self._log.warning("%s: %d more not logged; %d in all", reason, suppressed, self.incidents[reason])


def one_line(text: str) -> str:
    """Text of a bounded length, with its control characters escaped."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[:_MAX_LINE_LENGTH])
