"""Compares a day's totals with the device's usual days. Days are compared by each label's share of observed time."""

from collections.abc import Sequence
from datetime import timedelta
from statistics import median
from typing import NamedTuple

from bitfleet._console.history.reader import Day

PAST = timedelta(days=28)
MIN_DAYS = 5

_MIN_OBSERVED = 0.5
_DEVIATIONS = 4 * 1.4826  # four standard deviations, estimated from the median absolute deviation
_MIN_CHANGE, _MIN_RELATIVE_CHANGE = 0.04, 0.25  # about an hour a day, and a quarter of the usual share
_WEEK = timedelta(days=7)


class Usual(NamedTuple):
    """A label's seconds on a usual day, had that been observed for as long as the day that it is compared with."""

    seconds: float
    departs: bool


def compare(day: Day, days: Sequence[Day]) -> dict[int, Usual]:
    """What is usual for each label, from those of `days` that came before. It is empty if they are too few."""
    past = [each for each in days if day.date - PAST <= each.date < day.date and each.observed >= _MIN_OBSERVED]
    if len(past) < MIN_DAYS or not (observed_s := sum(day.seconds.values())):
        return {}
    usual, past_observed_s = {}, [sum(each.seconds.values()) for each in past]
    for label in sorted({label for each in (*past, day) for label in each.seconds}):
        share = day.seconds.get(label, 0) / observed_s
        shares = {
            each.date: each.seconds.get(label, 0) / total for each, total in zip(past, past_observed_s, strict=True)
        }
        middle = median(shares.values())
        spread = median(abs(each - middle) for each in shares.values())
        tolerance = max(_DEVIATIONS * spread, _MIN_CHANGE, _MIN_RELATIVE_CHANGE * middle)
        # A machine that rests at weekends does not depart from its usual days every Saturday.
        departs = all(abs(share - other) > tolerance for other in (middle, shares.get(day.date - _WEEK, middle)))
        usual[label] = Usual(middle * observed_s, departs and day.observed >= _MIN_OBSERVED)
    return usual
