"""Reading the raw samples in a .bfr recording, for `train` and every other command that takes data."""

from collections import deque
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import mode

import numpy as np

from bitfleet._edge.arrays import Array, Samples
from bitfleet._edge.errors import BitfleetError, FrameError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.frames import Frame, FrameKind, read_raw
from bitfleet.data.options import DataOptions
from bitfleet.data.source import Categorical, ReadLog, Source
from bitfleet.recording.file import Recording, read_recording
from bitfleet.recording.spans import read_spans
from bitfleet.recording.windows import by_device, device_windows, labels_of

_PAUSE_S = 1.0  # if a frame arrives this much later than its number of samples explains, sampling has paused


def read_bfr(path: Path, options: DataOptions, log: ReadLog, model: Model | None = None) -> list[Source]:
    """Read each device's samples as a source, with the device as its group. `model` stands in if none is attached."""
    recording = read_recording(path)
    if options.labels:
        recording.spans = read_spans(options.labels, log.notes, options.encoding, options.time_format)
    raw = [item for item in recording.received if item.frame.kind is FrameKind.RAW]
    if not raw:
        raise BitfleetError(
            f"{path}: it holds codes and no raw samples; only `teach`, `predict` and `evaluate` take it"
        )
    log.label, log.group = log.label or "the recording", log.group or "the device"
    if others := len(recording.received) - len(raw):
        log.notes.append(f"{path}: left out {others:,} frames that hold no raw samples")
    recording.received = raw
    try:
        if not any(item.frame.id for item in raw):
            log.notes += recording.notes
            return [source for part in by_device(recording) for source in _streams(part)]
    except FrameError as error:
        raise BitfleetError(f"{path}: {error}") from None
    if (model := recording.model or model) is None:
        raise BitfleetError(
            f"{path}: its samples are in a model's counts; attach the model with "
            f"`bitfleet record --from {path} --model M.bfm -o NEW.bfr`"
        )
    return _windows(recording, model, log)


def _streams(recording: Recording) -> list[Source]:
    """One device's continuous samples, in sensor counts. A change of rate or channels starts another source."""
    sources, received = [], recording.received
    decoded = ((item, *read_raw(item.frame.body)) for item in received)
    for (_, rate_hz), run in groupby(decoded, lambda body: (body[1].shape[1], body[2])):
        run_frames, blocks, _ = map(list, zip(*run, strict=True))
        counts = np.array([len(block) for block in blocks])
        ends, frame_indices = np.cumsum(counts), np.repeat(np.arange(len(run_frames)), counts)
        seq, boot, time, uncertain = np.array(
            [(item.frame.seq, item.frame.boot, item.time, item.time_uncertain) for item in run_frames]
        ).T
        is_break = (np.diff(seq) % (1 << 16) != 1) | (np.diff(boot) != 0)
        if rate_hz:
            is_break |= (np.diff(time) - counts[1:] / rate_hz > _PAUSE_S) & (uncertain[1:] == 0)
            times = time[frame_indices] - (ends[frame_indices] - 1 - np.arange(len(frame_indices))) / rate_hz
        else:
            run_frames, times = [item._replace(time_uncertain=True) for item in run_frames], time[frame_indices]
        breaks = np.zeros(len(frame_indices), np.bool_)
        breaks[ends[:-1][is_break]] = True
        labels = labels_of(recording, run_frames, frame_indices, times, times)
        source = _source(recording, received[0].device, np.concatenate(blocks), labels)
        sources.append(replace(source, rate_hz=rate_hz, breaks=breaks, continuous=True))
    return sources


def _windows(recording: Recording, model: Model, log: ReadLog) -> list[Source]:
    """Whole windows, in the model's physical units."""
    signal, rates, boards = model.encoder.signal, [], deque[str]()
    board_of = {item.frame: item.board.hex() for item in recording.received if item.board}

    def read(frame: Frame) -> Samples:
        samples, rate_hz = read_raw(frame.body)
        rates.append(rate_hz or signal.rate_hz)
        if samples.shape[1] != signal.n_channels or len(samples) % signal.window:
            raise FrameError("their samples are not whole windows of the model")
        boards.extend([board_of.get(frame, "")] * (len(samples) // signal.window))
        return samples.reshape(-1, signal.window, signal.n_channels)

    devices = device_windows(recording, model, log.notes, read)
    usual_hz = mode(rates)
    return [
        replace(
            _source(recording, windows.device, (windows.values + signal.offsets) * signal.scales, windows.labels),
            channels=signal.channels,
            rate_hz=usual_hz,
            hop=signal.hop,
            counts_of=signal,
            boards=Categorical.of(np.array([boards.popleft() for _ in windows.values])),
        )
        for windows in devices
    ]


def _source(recording: Recording, device: str, values: Array, labels: Array) -> Source:
    labelled = recording.start.label or recording.spans
    return Source(
        recording.path,
        values.astype(np.float32),
        labels=Categorical.of_text(labels) if labelled else None,
        groups=Categorical.repeated(device, len(values)),
    )
