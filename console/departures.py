"""Sets a device against its own past: yesterday's totals against its usual days, and its codes against earlier ones."""

from datetime import date

from bitfleet._console.codes import Reference, comparable
from bitfleet._console.fleet import Series
from bitfleet._console.history import usual
from bitfleet._console.history.days import DAY, DAY_S, HOUR_S
from bitfleet._console.history.reader import History
from bitfleet._console.history.windows import thinned
from bitfleet._console.phrases import duration

_PAST_S, _MIN_PAST_S = 7 * DAY_S, DAY_S
_GAP_S = 6 * HOUR_S  # before the recent windows, so that a change that sets in slowly is not its own past
_PAST_WINDOWS, _MIN_PAST_WINDOWS = 1000, 100
_RECENT_WINDOWS, _MIN_RECENT_WINDOWS = 200, 12
_DEPARTING_SHARE = 0.5


def odd_totals(history: History, series: Series, today: date) -> str | None:
    """How yesterday departs from the usual days, if it does."""
    calendar, yesterday = history.calendar, today - DAY
    days = history.days(series.id, calendar.start_of(yesterday - usual.PAST), calendar.start_of(today))
    if not days or (day := days[-1]).date != yesterday:
        return None
    odd = {label: each.seconds for label, each in usual.compare(day, days).items() if each.departs}
    largest = sorted(odd, key=lambda label: -abs(day.seconds.get(label, 0) - odd[label]))[:2]
    phrases = [
        f"{duration(day.seconds.get(label, 0))} of {history.label(label)} (usually {duration(odd[label])})"
        for label in largest
    ]
    return f"On {yesterday:%A} it had {' and '.join(phrases)}" if phrases else None


def odd_codes(history: History, series: Series, now: float) -> tuple[str | None, float | None]:
    """How the last hour's codes depart from earlier ones, and since when. A slow device's last dozen stand in for them.

    While they depart, the past stays what it was when they began to. Otherwise a lasting fault would become usual.
    """
    end = max(now, series.newest) + 0.001  # the gateway's clock may be ahead
    recent = comparable(history.sample(series.id, end - HOUR_S, end))
    if len(recent) < _MIN_RECENT_WINDOWS:
        recent = comparable(history.sample(series.id, end - DAY_S, end))[-_MIN_RECENT_WINDOWS:]
    if len(recent) < _MIN_RECENT_WINDOWS:
        is_model_removed = not (series.state or len(recent))
        return (None, None) if is_model_removed else (series.odd_codes, series.odd_codes_since)
    encoder, codes = int(recent["encoder"][0]), thinned(recent, _RECENT_WINDOWS)["code"]
    since = min(int(recent["time_ms"][0]) / 1000, series.odd_codes_since or end)
    past_end = since - _GAP_S
    past = comparable(history.sample(series.id, past_end - _PAST_S, past_end), encoder)
    if len(past) < _MIN_PAST_WINDOWS or past["time_ms"][-1] - past["time_ms"][0] < 1000 * _MIN_PAST_S:
        return None, None
    departs = Reference.of(thinned(past, _PAST_WINDOWS)).departs(encoder, codes)
    if series.normal:
        departs &= series.normal.departs(encoder, codes)
    if (share := departs.mean()) <= _DEPARTING_SHARE:
        return None, None
    return f"{share:.0%} of its latest codes are unlike any of its own earlier ones", since
