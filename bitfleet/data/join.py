"""Joining the streams of a recording's sensors on their time, so that each recording becomes one source."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet.data import clock
from bitfleet.data.options import DataOptions
from bitfleet.data.source import Expectations, ReadLog, Source, check_size
from bitfleet.data.vocabulary import matching
from bitfleet.text.phrases import counted, listed

_MAX_GRID_ROWS = 50_000_000
_MAX_RATE_RATIO = 9  # a slower sensor, such as a phone's GPS, would take most of the samples from the others


def join_sensors(sources: Sequence[Source], options: DataOptions, expected: Expectations, log: ReadLog) -> list[Source]:
    """The sources, with one in place of each recording's streams. It has the rate of the slowest quick sensor."""
    streams: dict[str, list[Source]] = defaultdict(list)
    for source in (source for source in sources if source.sensor):
        if source.values.ndim == 3:
            raise BitfleetError(
                f"{source.path}: it holds windows, which cannot be joined to another sensor's; put all channels in "
                "one file, or give --sensor none if the files are separate recordings"
            )
        streams[source.sensor].append(source)
    if not streams:
        return list(sources)
    rates = {sensor: float(np.median([_rate(source) for source in streams[sensor]])) for sensor in streams}
    sensors = _choose_sensors(streams, rates, options, expected, log)
    log.error_codes = {sensor: code for sensor, code in log.error_codes.items() if sensor in ("", *sensors)}
    measuring = [sensor for sensor in sensors if streams[sensor][0].values.shape[1]]
    quick = [
        sensor for sensor in measuring if _MAX_RATE_RATIO * rates[sensor] >= max(map(rates.__getitem__, measuring))
    ]
    held = streams[quick[0]][0].held
    # Rates that differ by a clock's error count as equal, so that the choice is the same for every recording.
    target = (max if options.resample or held else min)(map(rates.__getitem__, quick))
    base = next(sensor for sensor in quick if abs(rates[sensor] - target) <= 0.03 * target)
    grid_hz = options.resample or options.rate or expected.rate_hz or (target and 1 / float(f"{1 / target:.2g}"))
    joined, unmatched = [], 0
    for recording in _recordings([source for sensor in sensors for source in streams[sensor]], log):
        if absent := [sensor for sensor in sensors if sensor not in recording]:
            log.pass_over((source.path for source in recording.values()), f"with no {listed(absent)} to join")
            continue
        timeline = _grid(list(recording.values()), grid_hz) if held else recording[base]
        joined.append(_join([recording[sensor] for sensor in sensors], timeline))
        unmatched += len(timeline.values) - len(joined[-1].values)
    if not joined:
        raise BitfleetError(f"no recording has all of the sensors {listed(sensors)}; choose some with --channels")
    if len(sensors) > 1:
        how = f"on the time of {base}" if target else "row by row"
        described = [sensor + f" ({rates[sensor]:.3g} Hz)" * (bool(target) and not held) for sensor in sensors]
        how = "with each state held until it changes" if held else how
        log.notes.append(f"Joined {listed(described, 20)} {how}, in {counted(len(joined), 'recording')}")
    if unmatched:
        log.notes.append(f"Left out {counted(unmatched, 'row')} of {base} at times when another sensor has none")
    return [source for source in sources if not source.sensor] + joined


def _rate(source: Source) -> float:
    if source.seconds is None:
        return source.rate_hz
    times = source.seconds[np.isfinite(source.seconds)]
    if source.held:
        steps = np.diff(np.unique(times))
        return float(1 / np.median(steps)) if len(steps) else 0.0
    return clock.estimate_rate(times)[0]


def _names(source: Source) -> list[str]:
    """A stream's channels, as they are called once it is joined."""
    if source.values.shape[1] == 1 and not source.channels:
        return [source.sensor]
    return [f"{source.sensor}.{name}" for name in source.channel_names]


def _choose_sensors(
    streams: dict[str, list[Source]],
    rates: dict[str, float],
    options: DataOptions,
    expected: Expectations,
    log: ReadLog,
) -> list[str]:
    """The sensors that the options or the model name. Otherwise the quick ones that most recordings have."""
    names = {sensor: _names(sources[0]) for sensor, sources in streams.items()}
    sensors = [
        sensor
        for sensor in streams
        if len({index for name in options.ignore for index in matching(name, names[sensor])}) < len(names[sensor])
    ]
    wanted = options.channels or expected.channels
    if requested := [sensor for sensor in sensors if any(matching(name, names[sensor]) for name in wanted)]:
        sensors = requested
    elif sensors:
        most = max(len({source.name for source in streams[sensor]}) for sensor in sensors)
        sensors = [sensor for sensor in sensors if 2 * len({source.name for source in streams[sensor]}) > most]
        fastest = max(rates[sensor] for sensor in sensors)
        sensors = [
            sensor for sensor in sensors if streams[sensor][0].held or _MAX_RATE_RATIO * rates[sensor] >= fastest
        ]
        if others := [sensor for sensor in streams if names[sensor] and sensor not in sensors]:
            log.notes.append(
                f"Sensors not used, being ignored, much slower or often absent: {listed(others)}; --channels adds one"
            )
    else:
        raise BitfleetError(f"no sensor's readings are left, of {listed(list(streams))}")
    return [*sensors, *(sensor for sensor in streams if not names[sensor])]  # the latter hold only labels


def _recordings(streams: Sequence[Source], log: ReadLog) -> list[dict[str, Source]]:
    """The streams by recording and sensor. A log of several devices or takes holds a recording for each."""
    columns = [column for column in ("groups", "recordings") if all(getattr(stream, column) for stream in streams)]
    recordings: dict[tuple[Any, ...], dict[str, Source]] = defaultdict(dict)
    for stream in streams:
        for key, part in _split(stream, columns):
            if recordings[stream.name, *key].setdefault(stream.sensor, part) is not part:
                log.pass_over([stream.path], "that repeats a sensor of its recording")
    return list(recordings.values())


def _split(source: Source, columns: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Source]]:
    if not columns:
        yield (), source
        return
    for name, rows in getattr(source, columns[0]).parts():
        yield from (((name, *key), part) for key, part in _split(source.take(rows), columns[1:]))


def _grid(streams: Sequence[Source], rate_hz: float) -> Source:
    """Evenly spaced times, from when every stream has a state until the last change."""
    times = [stream.seconds for stream in streams if stream.seconds is not None]
    start, end = max(seconds[0] for seconds in times), max(seconds[-1] for seconds in times)
    rows = int((end - start) * rate_hz + 1e-6) + 1
    if rows > _MAX_GRID_ROWS:
        raise BitfleetError(
            f"{streams[0].path}: at {rate_hz:g} Hz it would have {rows:,} rows, and the limit is {_MAX_GRID_ROWS:,}; "
            "give a lower --rate"
        )
    seconds = start + np.arange(rows) / (rate_hz or 1)
    return Source(streams[0].path, np.empty((rows, 0), np.float32), name=streams[0].name, seconds=seconds)


def _join(streams: Sequence[Source], timeline: Source) -> Source:
    """The streams' values at the timeline's rows, for those rows at which every stream has one."""
    positions = [_positions(stream, timeline) for stream in streams]
    rows = np.flatnonzero(np.logical_and.reduce([np.isfinite(position) for position in positions]))
    if not len(rows):
        raise BitfleetError(
            f"{listed([*dict.fromkeys(str(stream.path) for stream in streams)], 4)}: the sensors' clocks share no "
            "time; name their common clock with --time, or give --sensor none if they are separate recordings"
        )
    names = tuple(name for stream in streams for name in _names(stream))
    check_size(timeline.path, len(rows) * len(names))
    joined = replace(timeline.take(rows), channels=names, numbers=(), sensor="", continuous=True)
    joined.values = np.hstack(
        [_values_at(stream, position[rows], timeline) for stream, position in zip(streams, positions, strict=True)]
    )
    for stream, position in zip(streams, positions, strict=True):
        joined.first_missing = joined.first_missing or stream.first_missing
        nearest = np.round(position[rows]).astype(np.int64)
        joined.groups = joined.groups or (stream.groups and stream.groups.take(nearest))
        if stream.labels and not joined.labels:
            joined.labels = stream.labels.take(nearest)
        elif stream.labels and joined.labels and stream is not timeline:
            ours, theirs = (
                np.array([*map(str, labels.names), ""], object)[labels.codes]
                for labels in (joined.labels, stream.labels.take(nearest))
            )
            if np.mean(ours != theirs) > 0.25:
                raise BitfleetError(
                    f"{stream.path}: {stream.sensor} and {timeline.sensor} have different labels at the same time, so "
                    "they are not one recording; give --sensor none, and name the device with --group"
                )
    return joined


def _positions(stream: Source, timeline: Source) -> Floats:
    """For each row of the timeline, the stream's row at that time, with a fraction. NaN where it has none, or two."""
    same_rows = len(stream.values) == len(timeline.values)
    if stream is timeline or (same_rows and stream.rate_hz == timeline.rate_hz and _same_clock(stream, timeline)):
        return np.arange(len(timeline.values), dtype=np.float64)
    if stream.held and stream.seconds is not None and timeline.seconds is not None:
        return np.searchsorted(stream.seconds, timeline.seconds + 1e-6) - 1.0
    if not (_rate(stream) and _rate(timeline)):
        raise BitfleetError(
            f"{stream.path} has {counted(len(stream.values), 'row')} and {timeline.path} has "
            f"{len(timeline.values):,}, with no timestamps to join them on; give --sensor none if they are separate"
        )
    times = np.full(len(timeline.values), np.nan)
    for rows, run in _runs(timeline):
        times[rows] = run
    order = np.argsort(times)
    ordered, margin = times[order], 0.6 / _rate(stream)
    positions, covered = np.zeros(len(times)), np.zeros(len(times), np.int64)
    for rows, run in _runs(stream):
        within = order[slice(*np.searchsorted(ordered, [run[0] - margin, run[-1] + margin]))]
        positions[within] = np.interp(times[within], run, rows)
        covered[within] += 1
    return np.where(covered == 1, positions, np.nan)


def _same_clock(one: Source, other: Source) -> bool:
    if one.seconds is None or other.seconds is None:
        return one.seconds is other.seconds
    return np.array_equal(one.seconds, other.seconds)


def _runs(source: Source) -> Iterator[tuple[Ints, Floats]]:
    """The rows and times between one gap and the next. Rows that share a tick or a packet's time are spread evenly."""
    seconds = np.arange(len(source.values)) / source.rate_hz if source.seconds is None else source.seconds
    timed = np.flatnonzero(np.isfinite(seconds))
    for start, end in pairwise([0, *clock.estimate_rate(seconds[timed])[2], len(timed)]):
        run = seconds[timed[start:end]]
        is_coarse = 10 * np.count_nonzero(np.diff(run) <= 0) > len(run)
        yield timed[start:end], np.linspace(run[0], run[-1], len(run)) if is_coarse else np.maximum.accumulate(run)


def _values_at(stream: Source, positions: Floats, timeline: Source) -> Floats:
    """Interpolate linearly, after removing from a faster stream what the timeline's rate would alias."""
    values = stream.values
    if stream is not timeline and not stream.held and (ratio := _rate(stream) / (_rate(timeline) or np.inf)) > 1.2:
        from scipy.ndimage import convolve1d
        from scipy.signal import firwin

        values = convolve1d(values, firwin(2 * round(10 * ratio) + 1, 1 / ratio), axis=0, mode="nearest")
    before, after = np.floor(positions).astype(np.int64), np.ceil(positions).astype(np.int64)
    weights = (positions - before).astype(np.float32)[:, None]
    interpolated: Floats = values[before] + weights * (values[after] - values[before])
    return interpolated
