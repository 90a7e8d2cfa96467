"""Finding inputs that give the label away, such as ids. A model would score well on them and learn nothing."""

from dataclasses import replace

import numpy as np

from bitfleet._edge.arrays import Flags, Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet.data.source import ReadLog, Source

_MIN_ROWS_PER_CLASS = 10
_SAMPLED_VALUES, _MIN_SAMPLED_ROWS = 500_000, 1000  # a leak shows in a sample as well as in all the rows


def without_leaks(data: Dataset, source: Source, log: ReadLog) -> Dataset:
    """Leave out each named channel that is surely a leak, and raise a doubt about any other that may be one."""
    if data.labels is None:
        return data
    rows = slice(None, None, max(1, min(data.windows[:, 0].size // _SAMPLED_VALUES, len(data) // _MIN_SAMPLED_ROWS)))
    windows, labels = data.windows[rows], np.unique(data.labels[rows], return_inverse=True)[1]
    if not 1 < labels.max() + 1 <= len(labels) / _MIN_ROWS_PER_CLASS:
        return data
    names = data.channels or source.numbers or tuple(str(index + 1) for index in range(windows.shape[2]))
    kept = np.ones(windows.shape[2], np.bool_)
    for channel in np.flatnonzero(_may_leak(windows, labels)).tolist():
        finding, is_sure = _finding(windows[:, 0, channel], labels)
        if is_sure and data.channels and kept.sum() > 1:
            kept[channel] = False
            log.notes.append(f'Left out column "{names[channel]}", which {finding}; --channels keeps it')
        elif finding:
            message = (
                f'{source.path}: column "{names[channel]}" {finding}, so a model would learn nothing else; leave it '
                f"out with --ignore '{names[channel]}', or if it is a real measurement, give --channels '*'"
            )
            log.doubts.append(BitfleetError(message))
    if kept.all():
        return data
    return replace(data, windows=data.windows[..., kept], channels=tuple(np.array(data.channels)[kept].tolist()))


def _may_leak(windows: Floats, labels: Ints) -> Flags:
    """A quick test of all channels at once, which every leak passes.

    A leak is steady within each window. From one to the next it mostly repeats, moves one way, or is a new integer.
    """
    firsts = windows[:, 0]
    by_class, earlier, later = firsts[np.argsort(labels, kind="stable")], firsts[:-1], firsts[1:]
    repeats = np.maximum(np.mean(earlier == later, axis=0), np.mean(by_class[:-1] == by_class[1:], axis=0))
    is_monotonic = np.all(earlier <= later, axis=0) | np.all(earlier >= later, axis=0)
    may_be_serial = (repeats == 0) & np.all(firsts == np.round(firsts), axis=0)
    passes: Flags = np.all(windows[:, -1] == firsts, axis=0) & ((repeats > 0.5) | is_monotonic | may_be_serial)
    passes[passes] = np.all(windows[..., passes] == windows[:, :1, passes], axis=(0, 1))
    return passes


def _finding(column: Floats, labels: Ints) -> tuple[str, bool]:
    """What the column is, if it may be a leak, and whether that is certain."""
    values, codes = np.unique(column, return_inverse=True)
    n_rows, n_values, n_classes = len(column), len(values), int(labels.max()) + 1
    if n_values == 1:
        return "", False
    pairs, counts = np.unique(labels * n_values + codes, return_counts=True)
    usual = pairs[counts > 0.95 * np.bincount(labels)[pairs // n_values]] % n_values
    if len(usual) == n_classes == len(set(usual)):
        return "is a copy of the label", True
    if len(pairs) == n_classes:
        return "has a single value in each class", False
    is_serial = n_values == n_rows and bool(np.all(values == np.round(values)))
    if is_serial:
        # Measurements would often coincide in so narrow a range. Whole numbers that never do are serial numbers.
        by_class = [column[labels == label].astype(np.float64) for label in range(n_classes)]
        if max(sum(len(part) ** 2 / (np.ptp(part) + 1) for part in parts) for parts in ([column], by_class)) > 40:
            return "is an id or a counter", True
    steps = np.diff(column)
    follows_rows = np.all(steps >= 0) or np.all(steps <= 0) or np.count_nonzero(steps) < n_values <= n_rows / 3
    if (follows_rows or (is_serial and n_rows >= 100)) and _predicts(column, labels):
        return "looks like an id or a counter, and gives the label away", False
    return "", False


def _predicts(column: Floats, labels: Ints) -> bool:
    """Whether rows that share this column's value, or are neighbours in its order, nearly always share their label."""
    order = np.lexsort((np.random.default_rng(0).random(len(column)), column))
    by_chance = len(column) * (1 - np.sum((np.bincount(labels) / len(column)) ** 2))
    return bool(np.count_nonzero(np.diff(labels[order])) < by_chance / 5)
