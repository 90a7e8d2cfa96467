"""Combining sources into a `Dataset`. Signals are cut into windows; tabular rows and ready-made windows are kept."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from bitfleet._edge.arrays import Array, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import MIN_VALIDATED_SHARE, Dataset, Unit
from bitfleet._edge.inference.signal import MAX_CHANNELS, check_shape
from bitfleet.data import channels, clock, notes, speech, windows
from bitfleet.data.groups import stand_in_groups, subjects
from bitfleet.data.names import unify_names
from bitfleet.data.options import FILE, NONE, DataOptions, samples_in
from bitfleet.data.source import MISSING, NoLabelsError, ReadLog, Source
from bitfleet.data.vocabulary import are_features
from bitfleet.text.phrases import listed

if TYPE_CHECKING:
    from bitfleet._edge.inference.model import Model

_MIN_RUN = 8  # if the label changes more often than every 8 rows, on average, the rows are not a signal


class DatasetBuilder:
    """Gives the sources' labels and groups one spelling, and then builds the dataset."""

    def __init__(
        self,
        sources: list[Source],
        options: DataOptions,
        model: "Model | None",
        log: ReadLog,
    ) -> None:
        self._sources, self._options, self._log = sources, options, log
        self._labelled = bool(sources[0].labels)
        self._signal = model.encoder.signal if model else None
        if speech.should_downsample(sources, options, self._signal):
            self._options = replace(options, resample=speech.SPEECH_HZ)
            log.notes.append("Each sound is taken as one word, which fits a window only at a lower rate")
        self._channels = self._signal.channels if self._signal else sources[0].channels
        self._label_names = unify_names([source.labels for source in sources], log, model.classes if model else ())
        self._group_names = subjects(sources, log)
        if self._labelled and not len(self._label_names):
            raise NoLabelsError(f"{sources[0].path}: no row has a label in {log.label}; choose with --label")
        self._ready_window = windows.unroll_among_signals(sources)
        if len(shapes := {source.values.shape[1:]: source.path for source in sources}) > 1:
            raise BitfleetError(
                "the files' windows differ: " + listed([f"{shape} in {path}" for shape, path in shapes.items()])
            )

    def dataset(self) -> Dataset:
        return self._cut_windows() if self._is_signal() else self._keep_rows()

    def _is_signal(self) -> bool:
        """Whether the rows are consecutive samples of a signal, rather than independent examples or whole windows."""
        sources, options, first = self._sources, self._options, self._sources[0]
        if first.values.ndim == 3:
            return False
        if self._signal:
            return self._signal.window > 1
        if options.window is not None:
            return str(options.window).strip() != "1"
        if self._ready_window or first.continuous or options.rate or options.resample:
            return True
        if not first.is_table or first.values.shape[1] > MAX_CHANNELS:
            return False
        runs = sum(1 + np.count_nonzero(np.diff(source.labels.codes)) for source in sources if source.labels)
        if sum(len(source.values) for source in sources) < _MIN_RUN * runs:
            return False
        recorded = first.seconds is not None or runs == len(sources) > 1 or _are_clips(first)
        if recorded and not are_features(first.channels):
            return True
        self._log.notes.append("If the rows are a signal's samples, not independent examples, give --rate or --window")
        return False

    def _rate(self) -> float:
        return clock.common_rate(self._sources, self._options, self._signal.rate_hz if self._signal else 0, self._log)

    def _window(self, rate_hz: float) -> int:
        """The window length from the model or from `--window`, or 0 if neither gives one."""
        requested = samples_in(self._options.window, rate_hz, "--window") if self._options.window is not None else 0
        if self._signal and requested not in (0, self._signal.window):
            raise BitfleetError(f"--window is {requested} samples, and the model's is {self._signal.window}")
        return self._signal.window if self._signal else requested

    def _hop(self, rate_hz: float, default: int) -> int:
        return default if self._options.hop is None else samples_in(self._options.hop, rate_hz, "--hop")

    def _cut_windows(self) -> Dataset:
        sources, options, log = self._sources, self._options, self._log
        sources[:] = [source if source.seconds is not None else clock.in_time_order(source) for source in sources]
        rate_hz = self._rate()
        segments = [segment for source in sources for segment in windows.split_segments(source)]
        notes.rows_left_out(sources, sum(len(segment.samples) for segment in segments), log, labelled=self._labelled)
        if not self._signal and not options.channels and self._channels and sources[0].is_table:
            is_id = channels.constant_integers([segment.samples for segment in segments])
            log.unused += tuple(np.array(self._channels)[is_id].tolist())
            self._channels = tuple(np.array(self._channels)[~is_id].tolist())
            if is_id.any():
                segments = [replace(segment, samples=segment.samples[:, ~is_id]) for segment in segments]
        if options.resample:
            segments = windows.resample_segments(segments, rate_hz)
        if window := self._window(rate_hz) or (0 if options.resample else self._ready_window):
            hop = self._signal.hop if self._signal else max(window // 2, 1)
        else:
            window, hop = windows.choose_window(segments, rate_hz)
        check_shape(window, segments[0].samples.shape[1])
        hop = self._hop(rate_hz, hop)
        cut, segment_indices = windows.cut(segments, window, hop)
        notes.segments_left_out(segments, window, self._label_names, log, for_model=bool(self._signal))
        files = {source: index for index, source in enumerate(sources)}
        by_segment = [(segment.label, segment.group, files[segment.source], segment.recording) for segment in segments]
        origins = np.array(by_segment).T[:, segment_indices]
        rows = windows.first_rows(segments, segment_indices, hop, options.resample)
        unit = _segment_unit(segments)
        runs = (np.cumsum([not segment.continues for segment in segments]) - 1)[segment_indices]
        data = Dataset(cut, recordings=runs, rate_hz=rate_hz, hop=hop, first_rows=rows, recording_unit=unit)
        return self._with_names(data, origins)

    def _keep_rows(self) -> Dataset:
        sources, options, first = self._sources, self._options, self._sources[0]
        # Each row is an example, so the rows go back to the file's order.
        sources[:] = [source if source.order is None else source.take(np.argsort(source.order)) for source in sources]
        arrays = [source.values if source.values.ndim == 3 else source.values[:, None] for source in sources]
        windowed = arrays[0].shape[1] > 1
        rate_hz = self._rate() if windowed else options.rate or 0.0
        if options.resample and windowed:
            arrays = [windows.resample(source.values, source.rate_hz, rate_hz, axis=1) for source in sources]
            arrays = [array[:, : min(array.shape[1] for array in arrays)] for array in arrays]
        values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
        if (window := self._window(rate_hz)) not in (0, values.shape[1]):
            raise BitfleetError(f"{first.path}: it holds windows of {values.shape[1]} samples, not of {window}")
        if values.shape[2] > MAX_CHANNELS >= values.shape[1] > 1:
            raise BitfleetError(
                f"{first.path}: X has shape {values.shape}, and the limit is {MAX_CHANNELS} channels; choose some with "
                "--channels, or if the last axis is time, save it as (windows, samples, channels)"
            )
        check_shape(*values.shape[1:])
        origins = np.hstack([_origins(source, index) for index, source in enumerate(sources)])
        keep = (origins[0] != MISSING) | (not self._labelled)
        if missing := notes.first_missing(sources):
            if self._signal and not self._labelled:
                raise BitfleetError(f"{missing}; every row needs a result, so fill the value in or remove the row")
            keep &= ~np.isnan(values).any(axis=(1, 2))
        notes.rows_left_out(sources, int(keep.sum()), self._log, labelled=self._labelled)
        if not keep.all():
            values, origins = values[keep], origins[:, keep]
        _, _, file, recording = origins
        recordings = file * (int(recording.max()) + 1) + recording if windowed and MISSING not in recording else None
        hop = self._hop(rate_hz, 0 if options.resample else first.hop)
        return self._with_names(Dataset(values, recordings=recordings, rate_hz=rate_hz, hop=hop), origins)

    def _with_names(self, data: Dataset, origins: Ints) -> Dataset:
        """Add labels, groups and channel names. The four rows of `origins` are as `_origins` gives them."""
        label, group, file, recording = origins
        labels = None if MISSING in label else self._label_names[label]
        groups: Array | None = None
        unit: Unit = "files" if self._options.group == FILE else "groups"
        if MISSING not in group and (self._signal or np.any(group != group[0])):
            groups = self._group_names[group]
        elif labels is not None and self._options.group != NONE:
            groups, unit = stand_in_groups(self._sources, label, file, recording, self._log)
        ordered = all(source.labels and source.labels.ordered for source in self._sources)
        classes = tuple(self._label_names.tolist()) if ordered else ()
        paths = np.array([str(source.path) for source in self._sources], object)
        files = paths[file] if len(set(paths)) > 1 else None
        return replace(
            data, labels=labels, groups=groups, group_unit=unit, channels=self._channels, classes=classes, files=files
        )


def _segment_unit(segments: Sequence[windows.Segment]) -> Unit:
    """What holding out a segment amounts to. Those that only missing values divide are still one run."""
    runs, origin = Counter([segments[0].label]), attrgetter("source", "label", "group", "recording")
    for before, segment in (pair for pair in pairwise(segments) if not pair[1].continues):
        breaks = segment.source.breaks
        is_after_gap = breaks is not None and breaks[before.start + 1 : segment.start + 1].any()
        runs[segment.label] += bool(is_after_gap) or origin(segment) != origin(before)
    if sum(count > 1 for count in runs.values()) <= MIN_VALIDATED_SHARE * len(runs):
        return "stretches"
    sources = {segment.source for segment in segments}
    marked = all(source.recordings or source.breaks is None or not source.breaks.any() for source in sources)
    return "recordings" if marked and all(segment.is_whole for segment in segments) else "segments"


def _are_clips(source: Source) -> bool:
    """Whether a column divides the rows into recordings, each with a single label."""
    if not source.recordings or not source.labels:
        return False
    same_recording = np.diff(source.recordings.codes) == 0
    return bool(0.9 < np.mean(same_recording) < 1 and not np.any(np.diff(source.labels.codes)[same_recording]))


def _origins(source: Source, file: int) -> Ints:
    """The codes of each row's label, group, file and recording, shaped (4, rows)."""
    origins = np.full((4, len(source.values)), MISSING)
    for row, column in enumerate((source.labels, source.groups, None, source.recordings)):
        if column:
            origins[row] = column.codes
    origins[2] = file
    return origins
