"""Compares a day's totals with the device's usual days. Days are compared by each label's share of observed time."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from statistics import median
from typing import NamedTuple

from bitfleet._console.history.reader import Day
from bitfleet._console.history.windows import NORMAL_LABEL, UNFAMILIAR_LABEL

PAST = timedelta(days=28)
MIN_DAYS = 5

_MIN_OBSERVED = 0.5
_SIGMAS = 4
_SIGMA_PER_MEDIAN, _SIGMA_PER_MEAN = 1.4826, 1.2533  # of the absolute deviations, in a normal distribution
_MIN_CHANGE, _MIN_RELATIVE_CHANGE = 0.04, 0.25  # about an hour a day, and a quarter of the usual share
_WEEK = timedelta(days=7)


class Usual(NamedTuple):
    """A label's seconds on a usual day, had that been observed for as long as the day that it is compared with."""

    seconds: float
    departs: bool


def compare(day: Day, days: Sequence[Day]) -> dict[int, Usual]:
    """What is usual for each label, from those of `days` that came before. It is empty if they are too few."""
    past = {
        each.date: _shares(each) for each in days if day.date - PAST <= each.date < day.date and _is_well_observed(each)
    }
    if len(past) < MIN_DAYS or not (shares := _shares(day)):
        return {}
    labels = sorted({label for each in (*past.values(), shares) for label in each})
    medians = {label: median(each.get(label, 0) for each in past.values()) for label in labels}
    # A machine that rests at weekends does not depart from its usual days every Saturday.
    norms, usual = (medians, past.get(day.date - _WEEK, medians)), {}
    for label in labels:
        tolerance = _tolerance([each.get(label, 0) for each in past.values()])
        departs = _is_well_observed(day) and all(_departs(label, shares, norm, tolerance) for norm in norms)
        usual[label] = Usual(medians[label] * _compared_s(day), departs)
    return usual


def _compared_s(day: Day) -> float:
    """Time that was marked as normal says nothing of what the device did, so it counts as not observed."""
    return sum(seconds for label, seconds in day.seconds.items() if label != NORMAL_LABEL)


def _is_well_observed(day: Day) -> bool:
    return _compared_s(day) >= _MIN_OBSERVED * day.length_s


def _shares(day: Day) -> dict[int, float]:
    total_s = _compared_s(day)
    return {label: seconds / total_s for label, seconds in day.seconds.items() if label != NORMAL_LABEL and total_s}


def _tolerance(shares: Sequence[float]) -> float:
    """The median absolute deviation of a few days is often far too small, so it only caps the terms of their mean."""
    middle = median(shares)
    deviations, floor = [abs(share - middle) for share in shares], max(_MIN_CHANGE, _MIN_RELATIVE_CHANGE * middle)
    cap = max(_SIGMAS * _SIGMA_PER_MEDIAN * median(deviations), floor)
    mean = sum(min(deviation, cap) for deviation in deviations) / (len(shares) - 1)
    return max(_SIGMAS * _SIGMA_PER_MEAN * mean, floor)


def _departs(label: int, shares: Mapping[int, float], norm: Mapping[int, float], tolerance: float) -> bool:
    """Teaching moves time from the unfamiliar to a label, and that is no change in the device."""
    change = shares.get(label, 0) - norm.get(label, 0)
    if label == UNFAMILIAR_LABEL:
        return change > tolerance
    learnt = max(norm.get(UNFAMILIAR_LABEL, 0) - shares.get(UNFAMILIAR_LABEL, 0), 0)
    return not -tolerance <= change <= tolerance + learnt
