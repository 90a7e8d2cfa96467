"""Decoding a recording's frames with a model, into a code, a time and perhaps a label for each window."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bitfleet._edge.arrays import Array, Flags, Floats
from bitfleet._edge.errors import BitfleetError, FrameError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame
from bitfleet.recording.file import ReceivedFrame, Recording
from bitfleet.recording.spans import EVERY_DEVICE, composed, iso_time
from bitfleet.text.phrases import counted, listed


@dataclass(frozen=True, eq=False)
class DeviceWindows:
    """One device's windows, in order of arrival."""

    device: str
    values: Array
    """Each window's code, or its samples."""
    starts: Floats
    ends: Floats
    certain: Flags
    """Whether those times can be trusted."""
    labels: Array
    """Each window's label, or "" if it has none."""
    saturated: Flags
    """Whether the window's frame held a sample beyond the model's range."""


def by_device(recording: Recording) -> Iterator[Recording]:
    """Each device's part of a recording: its frames, and the spans that apply to it."""
    received, spans = defaultdict(list), defaultdict(list)
    for item in recording.received:
        received[item.device].append(item)
    for span in recording.spans:
        spans[composed(span.device)].append(span)
    for_all = spans.pop(EVERY_DEVICE, [])
    for name in sorted(received):
        yield replace(recording, received=received[name], spans=for_all + spans[composed(name)])


def device_windows(
    recording: Recording, model: Model, notes: list[str], read: Callable[[Frame], Array] | None = None
) -> list[DeviceWindows]:
    """Each device's windows, as codes or as `read` decodes them. Frames that the model cannot read go in `notes`."""
    codec, all_windows = PayloadCodec(model), []
    left_out: Counter[str] = Counter()
    for part in by_device(recording):
        kept, values = [], []
        for item in part.received:
            try:
                if (item.frame.kind, item.frame.id) not in codec.digests:
                    raise FrameError(_why_unreadable(item.frame, codec))
                values.append((read or codec.codes)(item.frame))
                kept.append(item)
            except FrameError as error:
                left_out[str(error)] += 1
        if kept:
            all_windows.append(_timed_windows(part, model, kept, values))
    if not all_windows:
        raise BitfleetError(f"{recording.path}: {next(iter(left_out), 'it holds no frames')}")
    notes += recording.notes
    notes += [
        f"{recording.path}: left out {counted(count, 'frame')}: {reason}" for reason, count in left_out.most_common(5)
    ]
    return all_windows


def _why_unreadable(frame: Frame, codec: PayloadCodec) -> str:
    if not frame.id:
        return "raw samples from a device with no model are for `bitfleet train`, with or without --encoder"
    kind = frame.kind.name.lower()
    return f"{kind} frames of id {frame.id:04x} are not from this model's encoder, {codec.encoder_id:04x}"


def _timed_windows(
    recording: Recording, model: Model, received: list[ReceivedFrame], values: list[Array]
) -> DeviceWindows:
    signal = model.encoder.signal
    sample_s = 1 / signal.rate_hz if signal.rate_hz else 0.0
    counts = np.array([len(frame_values) for frame_values in values])
    frame_indices = np.repeat(np.arange(len(received)), counts)
    spacings = np.array([item.frame.spacing_ms / 1000 or signal.hop * sample_s for item in received])
    windows_after = np.cumsum(counts)[frame_indices] - 1 - np.arange(len(frame_indices))
    ends = np.array([item.time for item in received])[frame_indices] - windows_after * spacings[frame_indices]
    # With no rate and no spacing, a frame does not say when its earlier windows were.
    untimed = ((counts > 1) & (spacings == 0)).tolist()
    received = [
        item._replace(time_uncertain=True) if is_untimed else item
        for item, is_untimed in zip(received, untimed, strict=True)
    ]
    certain = np.array([not item.time_uncertain for item in received])[frame_indices]
    starts = ends - (signal.window - 1) * sample_s
    labels = labels_of(recording, received, frame_indices, starts, ends)
    saturated = np.array([item.frame.saturated for item in received])[frame_indices]
    return DeviceWindows(received[0].device, np.concatenate(values), starts, ends, certain, labels, saturated)


def labels_of(
    recording: Recording, received: Sequence[ReceivedFrame], frame_indices: Array, starts: Floats, ends: Floats
) -> Array:
    """A label, or "", for each of one device's windows or samples, which run from `starts` to `ends`.

    `recording` has only that device's spans, and `frame_indices` says which of the `received` frames each came in. A
    span labels those that lie wholly within it, if their time is certain. The others get the recording's own label,
    unless their frame ended before the recorder started or a span might have covered them.
    """
    device, spans = received[0].device, recording.spans
    after_start = np.array([item.time >= recording.start.time for item in received])[frame_indices]
    certain = np.array([not item.time_uncertain for item in received])[frame_indices]
    names, codes, overlapped = {"": 0}, np.zeros(len(ends), np.int64), np.zeros(len(ends), np.bool_)
    order = np.argsort(ends, kind="stable")
    sorted_ends, longest = ends[order], (ends - starts).max()
    for span in spans:
        candidates = order[slice(*np.searchsorted(sorted_ends, [span.start, span.end + longest + 1]))]
        overlapped[candidates[starts[candidates] < span.end]] = True
        inside = candidates[(starts[candidates] >= span.start) & (ends[candidates] <= span.end) & certain[candidates]]
        code = names.setdefault(span.label, len(names))
        if len(conflicts := inside[(codes[inside] != 0) & (codes[inside] != code)]):
            (one, other), when = sorted([list(names)[codes[conflicts[0]]], span.label]), iso_time(ends[conflicts[0]])
            raise BitfleetError(f'the labels give {device} both "{one}" and "{other}" at {when}')
        codes[inside] = code
    codes[after_start & ~overlapped & (certain | (not spans))] = names.setdefault(recording.start.label, len(names))
    labels: Array = np.array(list(names), object)[codes]
    return labels


def unlabelled_note(recording: Recording, all_windows: list[DeviceWindows]) -> list[str]:
    """Notes on the windows that have no label, and on devices that the spans name but the recording lacks."""
    unlabelled, uncertain, devices = 0, 0, set()
    for windows in all_windows:
        unlabelled += int(np.sum(windows.labels == ""))
        uncertain += int(np.sum((windows.labels == "") & ~windows.certain))
        devices.add(composed(windows.device))
    reason = f", {uncertain:,} of them of uncertain time" if uncertain and recording.spans else ""
    if recording.spans and unlabelled == sum(len(windows.ends) for windows in all_windows):
        first = min(windows.starts.min() for windows in all_windows)
        last = max(windows.ends.max() for windows in all_windows)
        reason += f"; the recording runs from {iso_time(first)} to {iso_time(last)}"
    notes = [f"{recording.path}: {counted(unlabelled, 'window')} with no label{reason}"] if unlabelled else []
    if absent := sorted({composed(span.device) for span in recording.spans} - devices - {EVERY_DEVICE}):
        notes.append(f"{recording.path}: no windows from {listed(absent, 4)}, which the labels name")
    return notes
