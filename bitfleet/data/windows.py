"""Cutting recordings into windows, and choosing a window length when none is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.inference.signal import MAX_SAMPLES
from bitfleet.data.source import MISSING, Categorical, Source, check_size

_DEFAULT_WINDOW_S = 2.56
_MIN_WINDOW = 4
_ENOUGH_WINDOWS = 6


@dataclass(frozen=True)
class Segment:
    """Consecutive samples with no gap and a single label. `label`, `group` and `recording` are codes, or `MISSING`."""

    source: Source
    start: int
    samples: Floats
    label: int
    group: int
    recording: int
    is_whole: bool
    """Whether the segment is a whole file, or a whole recording within a file."""

    @property
    def continues(self) -> bool:
        """Whether it follows the end of the file before without a gap."""
        return self.source.continues and self.start == 0


def unroll_among_signals(sources: list[Source]) -> int:
    """If some sources hold signals and others whole windows, make each window a short recording of a signal.

    Return the length of the shortest such window, or 0 if there is none.
    """
    windowed = [index for index, source in enumerate(sources) if source.values.ndim == 3]
    if len(windowed) in (0, len(sources)):
        return 0
    shortest = min(sources[index].values.shape[1] for index in windowed)
    for index in windowed:
        count, length, channels = (values := sources[index].values).shape
        rows = np.arange(count).repeat(length)
        source = replace(sources[index], values=np.empty((count, 0), np.float32)).take(rows)
        samples, recordings = values.reshape(-1, channels), Categorical.of(rows)
        sources[index] = replace(source, values=samples, recordings=recordings, seconds=None, breaks=None, order=None)
    return int(shortest)


def split_segments(source: Source) -> list[Segment]:
    """Split a file at each gap and each change of group, recording or label. Drop rows that lack a value or label."""
    values, labels = source.values, source.labels
    is_start = np.zeros(len(values), bool) if source.breaks is None else source.breaks.copy()
    is_start[:1] = True
    for column in filter(None, (source.groups, source.recordings)):
        is_start[1:] |= column.codes[1:] != column.codes[:-1]
    is_recording_edge = np.r_[is_start, True]
    usable = np.ones(len(values), bool)
    if source.first_missing:
        usable &= ~np.isnan(values).any(axis=1)
    if labels:
        is_start[1:] |= labels.codes[1:] != labels.codes[:-1]
        usable &= labels.codes != MISSING
    is_start[1:] |= usable[1:] != usable[:-1]
    starts = np.flatnonzero(is_start).tolist()

    def segment_between(start: int, end: int) -> Segment:
        label, group, recording = (
            int(column.codes[start]) if column else MISSING for column in (labels, source.groups, source.recordings)
        )
        is_whole = bool(is_recording_edge[start] and is_recording_edge[end])
        return Segment(source, start, values[start:end], label, group, recording, is_whole)

    return [segment_between(start, end) for start, end in pairwise([*starts, len(values)]) if usable[start]]


def resample(samples: Floats, from_hz: float, to_hz: float, axis: int = 0) -> Floats:
    """Convert the sample rate with a polyphase anti-aliasing filter."""
    from scipy.signal import resample_poly

    ratio = Fraction(min(from_hz, to_hz) / max(from_hz, to_hz)).limit_denominator(max(1000, int(from_hz / to_hz * 50)))
    if ratio == 1 or not ratio:
        return samples
    ratio = ratio if to_hz < from_hz else 1 / ratio
    mean = samples.mean(axis=axis, keepdims=True, dtype=np.float64)  # the filter's ripple would scale with an offset
    converted = resample_poly(samples - mean, ratio.numerator, ratio.denominator, axis=axis, padtype="edge")
    return np.asarray(converted + mean, np.float32)


def resample_segments(segments: Sequence[Segment], to_hz: float) -> list[Segment]:
    check_size("--resample", sum(int(segment.samples.size * to_hz / segment.source.rate_hz) for segment in segments))
    return [replace(segment, samples=resample(segment.samples, segment.source.rate_hz, to_hz)) for segment in segments]


def choose_window(segments: Sequence[Segment], rate_hz: float) -> tuple[int, int]:
    """Choose a window length and a hop, in samples.

    Short clips, each one gesture or word, become one window each. Longer recordings get the power of two nearest to
    2.56 s, halved until every class has enough windows.
    """
    default = 2 ** round(math.log2(_DEFAULT_WINDOW_S * rate_hz)) if rate_hz else 128
    default = min(max(default, 64 if rate_hz >= 5 else 32), MAX_SAMPLES)
    lengths, labels = np.array([(len(segment.samples), segment.label) for segment in segments]).T
    by_class = [lengths[labels == label] for label in np.unique(labels)]
    median, long = np.quantile(lengths, [0.5, 0.9], method="lower").tolist()
    if all(segment.source.audio for segment in segments) and median <= 1.5 * MAX_SAMPLES:
        return (min(max(long, _MIN_WINDOW), MAX_SAMPLES),) * 2
    # A lost sample splits a clip, so the clips' length is judged from those that are whole.
    whole = lengths[[segment.is_whole for segment in segments]]
    if whole.sum() > 0.8 * lengths.sum():
        short, long = np.quantile(whole, [0.05, 0.9], method="lower").tolist()
        is_brief = len(segments) >= 3 * len(by_class) and short <= max(2 * default, 256)
        alike = short >= 0.5 * long if segments[0].source.clips else is_brief and short >= 0.75 * long
        if alike and _MIN_WINDOW <= short <= MAX_SAMPLES:
            return (int(whole[whole >= 0.9 * short].min()),) * 2
    sizes = [default >> shift for shift in range(12) if default >> shift >= _MIN_WINDOW]
    sizes = [size for size in sizes if _window_fits(size, lengths, default)] or [_MIN_WINDOW]
    # The window is halved at most three times. A class that is still too brief is left out, with a note.
    sizes = sizes[:4]
    by_class = [class_lengths for class_lengths in by_class if class_lengths.max() >= sizes[-1]]
    window = next(
        (size for size in sizes if all(_window_fits(size, class_lengths, default) for class_lengths in by_class)),
        sizes[-1],
    )
    return window, window // 2


def _window_fits(window: int, lengths: Ints, default: int) -> bool:
    """Whether most samples lie in segments that hold a window, and there are enough windows or it is already short."""
    long_enough = lengths[lengths >= window]
    windows = np.sum((long_enough - window) // max(window // 2, 1) + 1)
    covers_most = long_enough.sum() >= 0.7 * lengths.sum()
    return bool(covers_most and (windows >= _ENOUGH_WINDOWS or window <= max(default // 4, 16)))


def cut(segments: Sequence[Segment], window: int, hop: int) -> tuple[Floats, Ints]:
    """The windows, and for each the index of its segment. A sound shorter than a window is padded with silence."""
    counts = [
        (len(segment.samples) - window) // hop + 1 if len(segment.samples) >= window else int(segment.source.audio)
        for segment in segments
    ]
    channels = segments[0].samples.shape[1]
    check_size(f"windows of {window} samples, {hop} apart", sum(counts) * window * channels)
    windows, offset = np.zeros((sum(counts), window, channels), np.float32), 0
    for segment, count in zip(segments, counts, strict=True):
        if len(segment.samples) >= window:
            views = np.lib.stride_tricks.sliding_window_view(segment.samples, window, axis=0)
            windows[offset : offset + count] = views[::hop].transpose(0, 2, 1)
        elif count:
            windows[offset, : len(segment.samples)] = segment.samples
        offset += count
    return windows, np.repeat(np.arange(len(segments)), counts)


def first_rows(segments: Sequence[Segment], segment_indices: Ints, hop: int, resampled_hz: float | None) -> Ints:
    """The row of its file at which each window starts, counted from 1."""
    starts = []
    for segment, count in zip(segments, np.bincount(segment_indices, minlength=len(segments)), strict=True):
        step = hop * segment.source.rate_hz / resampled_hz if resampled_hz else hop
        rows = segment.start + (np.arange(count) * step).astype(np.int64)
        starts.append(1 + (rows if segment.source.order is None else segment.source.order[rows]))
    return np.concatenate(starts)
