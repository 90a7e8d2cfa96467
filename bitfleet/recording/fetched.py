"""Saves the samples that an order has fetched, as a recording."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mode

from bitfleet._edge import blob
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.fetched import FetchedSample
from bitfleet._edge.link.frames import Frame, read_raw, write_raw
from bitfleet.recording.file import RecordingStart, as_received, create
from bitfleet.recording.recorder import check_names
from bitfleet.recording.spans import checked_label
from bitfleet.text.phrases import counted, listed


def check_output(path: str | Path, label: str | None) -> None:
    check_names(path, None)
    if label is not None:
        checked_label(str(label))


def save_samples(
    path: str | Path, samples: Sequence[FetchedSample], label: str | None, note: Callable[[str], None]
) -> int:
    """Write a new recording, and return how many windows it holds.

    A recording has one model, so it takes that of the most devices. Other devices' windows are converted to its counts.
    """
    images = [sample.image for sample in samples if sample.image]
    model = blob.unpack(mode(images)) if images else None
    received, left_out = [], []
    for sample in sorted(samples, key=lambda sample: (sample.time, sample.device, sample.number)):
        item = as_received(sample)
        if converted := item.frame if model is None else _in_counts_of(model, item.frame, sample):
            received.append(item._replace(frame=converted))
        else:
            left_out.append(sample.device)
    if left_out:
        devices = listed(sorted(set(left_out)), 4)
        note(f"Left out {counted(len(left_out), 'window')} of another shape, from {devices}; sample them separately")
    if not received:
        return 0
    with create(path) as file:
        start = RecordingStart(received[0].time, "" if label is None else checked_label(str(label)))
        file.add([start, *([model] if model else []), *received])
    return len(received)


def _in_counts_of(model: Model, frame: Frame, sample: FetchedSample) -> Frame | None:
    """The frame as a device with this model would have sent it, or None if its windows are of another kind."""
    signal, (counts, rate_hz) = model.encoder.signal, read_raw(frame.body)
    if not sample.scales or (counts.shape, sample.channels) != ((signal.window, signal.n_channels), signal.channels):
        return None
    converted, saturated = signal.quantise([(counts + list(sample.offsets)) * list(sample.scales)])
    body, encoder_id = write_raw(converted, rate_hz), PayloadCodec(model).encoder_id
    return frame._replace(id=encoder_id, body=body, saturated=frame.saturated or bool(saturated[0]))
