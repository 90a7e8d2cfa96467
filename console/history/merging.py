"""Merges new windows into a series' stored ones: it drops copies, and decides how long each window stands for."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bitfleet._console.history.windows import DUPLICATE, UNCERTAIN, Windows, join
from bitfleet._edge.arrays import Flags, Ints

MAYBE_COPY = UNCERTAIN | DUPLICATE

_SAME_ARRIVAL_MS = 3000  # two gateways that both time a frame as certain differ by no more
_MAX_COPY_DISTANCE = 1 << 14  # in frames; sequence numbers repeat after four times as many
_GAPS = 9  # the usual interval is the median of this many gaps around a window
_MAX_INTERVAL_MS = 3_600_000
_MAX_LOST_FRAMES = 1000  # a longer jump in the sequence says nothing about the interval
_LATE_INTERVALS, _LATE_HEARTBEATS, _JITTER_MS = 3, 1.5, 2000  # a longer gap is silence, even if no frame was lost


def merge(stored: Windows, new: Windows) -> Windows:
    """All the windows in time order, each once. Spans change only near a new window, so `stored` may have holes."""
    windows = join([stored, new])
    order = np.argsort(windows["time_ms"], kind="stable")
    order = order[~_copies(windows[order])]
    windows, is_new = windows[order], order >= len(stored)
    new_so_far = np.r_[0, np.cumsum(is_new)]
    places = np.arange(len(windows))
    is_near = new_so_far[np.minimum(places + _GAPS, len(windows))] > new_so_far[np.maximum(places - _GAPS, 0)]
    is_certain, spans = windows["flags"] & UNCERTAIN == 0, np.zeros(len(windows), np.int64)
    spans[is_certain] = _spans_ms(windows[is_certain])
    windows["span_ms"][is_near] = spans[is_near]
    return windows


def _copies(windows: Windows) -> Flags:
    """Which of these windows, in time order, repeat an earlier one.

    A copy has the same boot, sequence number and content. So may a window of a device that has restarted, so a copy
    must also have the same time, as when the broker delivers a result again, or be one that a gateway has marked.
    """
    codes = windows["code"]
    weights = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, codes.shape[1] + 1, dtype=np.uint64)
    content = np.where(windows["code_bytes"] > 0, codes @ weights, windows["label"])
    place = windows["seq"].astype(np.int64) << 16 | windows["boot"].astype(np.int64) << 8 | windows["index"]
    order = np.lexsort((content, place))
    earlier, later = order[:-1], order[1:]
    apart_ms = windows["time_ms"][later] - windows["time_ms"][earlier]
    frame_numbers = np.cumsum(windows["index"] == 0)
    is_recent = frame_numbers[later] - frame_numbers[earlier] < _MAX_COPY_DISTANCE
    # A device that restarts at every wake sends frame 0 again and again.
    may_be_copied = (windows["seq"][later] > 0) | (windows["flags"][earlier] & DUPLICATE > 0)
    is_simultaneous = apart_ms <= np.where(may_be_copied, _SAME_ARRIVAL_MS, 0)
    is_marked = windows["flags"][later] & MAYBE_COPY > 0
    is_alike = (place[later] == place[earlier]) & (content[later] == content[earlier])
    copies = np.zeros(len(windows), bool)
    copies[later] = is_alike & is_recent & (is_simultaneous | is_marked)
    return copies


def _spans_ms(windows: Windows) -> Ints:
    """How long each window's label holds: until the next window, unless that is late or a frame between was lost.

    In that case it holds for the usual interval. But a device that sends only on change has no usual interval, and
    the frame that was lost may have been a change, so none of that time is counted.
    """
    if len(windows) < 2:
        return np.zeros(len(windows), np.int64)
    gaps = np.diff(windows["time_ms"])
    steps = np.diff(windows["seq"]).astype(np.int64)  # modulo 65,536, as the field is
    is_unbroken = (steps <= 1) & (np.diff(windows["boot"]) == 0)
    usual = _usual_intervals(gaps // np.where(steps <= _MAX_LOST_FRAMES, np.maximum(steps, 1), 1))
    # A device's heartbeat is known from its status, which follows its first result.
    heartbeats = 1000 * np.maximum(windows["heartbeat_s"], np.r_[windows["heartbeat_s"][1:], 0]).astype(np.int64)
    limits = np.where(heartbeats > 0, _LATE_HEARTBEATS * heartbeats, _LATE_INTERVALS * usual) + _JITTER_MS
    spans = np.where(heartbeats > 0, 0, usual)
    spans[:-1] = np.where(is_unbroken & (gaps <= limits[:-1]), gaps, np.minimum(gaps, spans[:-1]))
    return spans


def _usual_intervals(gaps: Ints) -> Ints:
    """The usual interval around each window. One gap alone may be a silence, so it gives none."""
    if len(gaps) < 2:
        return np.zeros(len(gaps) + 1, np.int64)
    width = min(_GAPS, len(gaps))
    medians = np.sort(sliding_window_view(gaps, width))[:, (width - 1) // 2]
    usual: Ints = medians[np.clip(np.arange(len(gaps) + 1) - width // 2, 0, len(medians) - 1)]
    return np.minimum(usual, _MAX_INTERVAL_MS)
