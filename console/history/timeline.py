"""A series' labels and novelty over a range of time, in as many columns as a page can draw."""

from collections import defaultdict
from typing import Any

import numpy as np

from bitfleet._console.history.days import time_by_label
from bitfleet._console.history.reader import History
from bitfleet._console.history.windows import NO_SCORE, NOVELTY_UNITS, UNCERTAIN, UNCOUNTED_LABEL
from bitfleet._edge.arrays import Array


def timeline(history: History, series: int, start: float, end: float, columns: int) -> dict[str, Any]:
    """Each label's share of each column, and each column's mean novelty, which is NaN if it has no window."""
    edges_ms = np.linspace(1000 * start, 1000 * end, columns + 1).round().astype(np.int64)
    durations_ms: defaultdict[int, Array] = defaultdict(lambda: np.zeros(columns))
    novelty_sums, counts = np.zeros(columns), np.zeros(columns)
    for windows in history.windows(series, start, end):
        labels, by_label = time_by_label(windows, edges_ms)
        for label, column in zip(labels.tolist(), by_label.T, strict=True):
            durations_ms[label] += column
        is_scored = (windows["novelty"] != NO_SCORE) & (windows["flags"] & UNCERTAIN == 0)
        places = (np.searchsorted(edges_ms, windows["time_ms"][is_scored], "right") - 1).clip(0, columns - 1)
        novelty_sums += np.bincount(places, windows["novelty"][is_scored], columns)
        counts += np.bincount(places, minlength=columns)
    widths_ms = np.maximum(np.diff(edges_ms), 1)
    return {
        "start": start,
        "end": end,
        "labels": [
            {"id": label, "label": history.label(label), "shares": (column / widths_ms).round(3)}
            for label, column in sorted(durations_ms.items())
            if label != UNCOUNTED_LABEL and column.any()
        ],
        "novelty": (novelty_sums / np.where(counts, counts, np.nan) / NOVELTY_UNITS).round(3),
    }
