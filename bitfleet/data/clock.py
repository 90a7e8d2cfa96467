"""Estimating a recording's sample rate, and finding its gaps, from its timestamps.

Real clocks jitter, may tick more slowly than the samples arrive, and may give all samples of a radio packet one time.
"""

import math
from collections.abc import Sequence

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet.data.options import DataOptions
from bitfleet.data.source import ReadLog, Source
from bitfleet.data.vocabulary import SECONDS_IN, words

_RATE_TOLERANCE = 0.03
_UNITS = {1.0: "seconds", 1e-3: "milliseconds", 1e-6: "microseconds", 1e-9: "nanoseconds", 60: "minutes", 3600: "hours"}
_DAY_S = 86_400.0
_SPREADSHEET_DAYS = (32_874, 73_051)  # 1990 to 2100
_LOGGING_INTERVALS_S = np.array([2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900])
"""Common intervals between samples. Saved as a spreadsheet's days, none looks like a usual rate in seconds."""
_BLOCK_TICKS = 12  # the pause between packets is distinguished from a gap, for packets of up to twice this many samples


def unit_of(name: str, times: Floats, expected_hz: float) -> tuple[float, str]:
    """The unit of a numeric time column in seconds, and a description of it that says whether it is a guess."""
    for word in reversed(words(name)):
        if word in SECONDS_IN:
            return SECONDS_IN[word], f"in {_UNITS[SECONDS_IN[word]]}"
    head = times[:10_000]
    head = head[np.isfinite(head)]
    step = 1 / (estimate_rate(head)[0] or 1)
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        # A clock that counts microseconds since power-on passes through the range of Unix seconds too.
        if len(head) and 0.9e9 < head[0] * unit < 4e9 and 1e-6 < step * unit <= 3600:
            return unit, f"in Unix {_UNITS[unit]}"
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if abs(step * unit * expected_hz - 1) < 0.5:
            return unit, f"in {_UNITS[unit]}"
    dated = len(head) and _SPREADSHEET_DAYS[0] < head[0] < _SPREADSHEET_DAYS[1]
    if dated and (step * _DAY_S < 1.5 or np.isclose(step * _DAY_S, _LOGGING_INTERVALS_S, rtol=0.01).any()):
        return _DAY_S, "taken to be a spreadsheet's days (--rate overrides this)"
    if step < 0.9:
        return 1.0, "in seconds"
    unit = 1.0 if step < 1.5 or step % 60 == 0 else 1e-3 if step < 1500 else 1e-6 if step < 5e5 else 1e-9
    return unit, f"taken to be in {_UNITS[unit]} (--rate overrides this)"


def in_time_order(source: Source) -> Source:
    """The rows with the oldest first, and with each device's together if several took turns in one log."""
    seconds = source.seconds
    keys = [column.codes for column in (source.recordings, source.groups) if column]
    order = None
    if keys:
        starts = np.flatnonzero(np.r_[True, np.any([key[1:] != key[:-1] for key in keys], axis=0)])
        recur = len(starts) > 2 * np.unique([key[starts] for key in keys], axis=1).shape[1]
        # With no clock to show a gap, only short turns can be taken as parts of one recording.
        if recur and (seconds is not None or (source.groups and len(keys) == 1 and 32 * len(starts) > len(keys[0]))):
            order = np.lexsort(keys)
    if seconds is not None:
        times = seconds if order is None else seconds[order]
        if np.count_nonzero(times[1:] < times[:-1]) > 3 * np.count_nonzero(times[1:] > times[:-1]):
            order = (np.arange(len(times)) if order is None else order)[::-1]
    return source if order is None else source.take(order)


def common_rate(sources: Sequence[Source], options: DataOptions, model_hz: float, log: ReadLog) -> float:
    """The rate of the windows, or 0 if nothing states one. Every source has that rate, or is to be resampled to it."""
    for source in sources:
        _apply_timestamps(source)
    if stated := options.rate:
        if mismatched := next((source for source in sources if source.rate_hz and not has_rate(source, stated)), None):
            log.notes.append(f"--rate {stated:g} overrides the {mismatched.rate_hz:g} Hz of {mismatched.path}")
        for source in sources:
            source.rate_hz, source.rate_error = stated, 0.0
    timed = sorted((source for source in sources if source.rate_hz), key=lambda source: source.rate_hz)
    rows = np.cumsum([len(source.values) for source in timed])
    typical = timed[np.searchsorted(rows, rows[-1] / 2)] if timed else sources[0]
    rate_hz = model_hz or options.resample or typical.rate_hz
    if options.resample:
        if abs(options.resample - rate_hz) > 1e-4 * rate_hz:
            raise BitfleetError(f"--resample {options.resample:g} is not the model's rate of {rate_hz:g} Hz")
        if not timed:
            raise BitfleetError(f"{typical.path}: --resample needs the file's own rate; give --rate")
        for source in sources:
            source.rate_hz = source.rate_hz or typical.rate_hz
        log.notes.append(f"Resampled from {typical.rate_hz:g} Hz to {rate_hz:g} Hz")
    elif mismatched := next((source for source in timed if not has_rate(source, rate_hz)), None):
        raise BitfleetError(
            f"{mismatched.path}: the rate is {mismatched.rate_hz:g} Hz, "
            f"and that of {'the model' if model_hz else typical.path} is {rate_hz:g} Hz; "
            f"convert with --resample {rate_hz:g}, or give --rate if the timestamps mislead"
        )
    elif not timed and model_hz:
        log.notes.append(f"The data states no rate, and is taken to have the model's {model_hz:g} Hz")
    return rate_hz


def _apply_timestamps(source: Source) -> None:
    """Set a recording's rate and breaks from its timestamps, and then free the timestamps."""
    seconds, source.seconds = source.seconds, None
    if seconds is None:
        return
    timed = np.isfinite(seconds)
    known = seconds if timed.all() else seconds[timed]
    rate_hz, source.rate_error, breaks = estimate_rate(known)
    source.rate_hz = _round_rate(rate_hz, source.rate_error)
    source.breaks = np.zeros(len(seconds), bool)
    source.breaks[np.flatnonzero(timed)[breaks] if known is not seconds else breaks] = True


def estimate_rate(times: Floats) -> tuple[float, float, Ints]:
    """The samples per unit of time, the relative error of that rate, and the rows that follow a gap or a restart."""
    steps = np.diff(times)
    ticks = steps[steps > 0]
    if not len(ticks):
        return 0.0, 0.0, np.flatnonzero(steps) + 1
    blocks = ticks[: len(ticks) // _BLOCK_TICKS * _BLOCK_TICKS].reshape(-1, _BLOCK_TICKS)
    typical_step = np.quantile(blocks.max(axis=1) if len(blocks) > 2 else ticks, 0.5, method="lower")
    ticks_every_sample = len(ticks) > 0.9 * len(steps)
    # A few lost samples count as a gap if such losses are rare, and are tolerated if they are frequent.
    max_step = 1.5 * np.quantile(ticks[ticks < (5 if ticks_every_sample else 2) * typical_step], 0.99, method="lower")
    is_break = (steps > max_step) | (steps < -max_step / 2)
    breaks = np.flatnonzero(is_break) + 1
    # Each segment is timed from its first tick to its last, where a coarse clock's reading is exact.
    ticked = np.flatnonzero((steps > 0) & ~is_break) + 1
    bounds: Ints = np.searchsorted(ticked, np.concatenate([[0], breaks, [len(times)]]))
    first, last = bounds[:-1], bounds[1:] - 1
    start, end = ticked[first[last > first]], ticked[last[last > first]]
    span = float(np.sum(times[end] - times[start]))
    if span <= 0:
        return float(len(ticked) and 1 / typical_step * len(steps) / len(ticks)), 1.0, breaks
    regular_steps, samples = steps[ticked - 1], float(np.sum(end - start))
    periods = regular_steps[:100_000] / np.median(regular_steps[:100_000])
    # With a steady clock, a step of a few periods means lost samples. Longer steps are pauses between packets.
    if ticks_every_sample and periods.max() < 8 and np.mean(np.abs(periods - 1) < 0.2) > 0.9:
        samples *= float(np.mean(np.round(periods)))
    return (
        samples / span,
        3 * float(np.std(regular_steps) / np.mean(regular_steps)) / math.sqrt(len(regular_steps)),
        breaks,
    )


def _round_rate(rate_hz: float, error: float) -> float:
    """The rate with the fewest significant digits that lies within the estimate's error."""
    candidates = (float(f"{rate_hz:.{digits}g}") for digits in range(1, 8))
    return next((rate for rate in candidates if abs(rate - rate_hz) <= rate_hz * min(error + 2e-5, 0.01)), rate_hz)


def has_rate(source: Source, rate_hz: float) -> bool:
    return abs(source.rate_hz - rate_hz) <= rate_hz * (_RATE_TOLERANCE + source.rate_error)
