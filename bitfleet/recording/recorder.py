"""`bitfleet.record`: making a recording, labelling it, and listing what in it is unfamiliar."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.files import write_atomically
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.broker import DEFAULT_URL, Broker
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.link.topics import DEFAULT_PREFIX, Topics
from bitfleet.arguments import check_outputs, model_from
from bitfleet.options.commands import RecordKeywords
from bitfleet.options.keywords import select, takes_options
from bitfleet.recording.episodes import Episode, as_csv, episodes_in
from bitfleet.recording.file import SUFFIX, Recording, RecordingStart, Span, check_new, create, read_recording
from bitfleet.recording.listening import Listener
from bitfleet.recording.spans import checked_label, read_spans
from bitfleet.recording.windows import device_windows, unlabelled_note
from bitfleet.text.phrases import counted

_SYNC_S = 1.0


@dataclass(frozen=True)
class Recorded:
    """The result of `record`: a summary of the recording."""

    frames: int
    devices: tuple[str, ...]
    time_uncertain: int
    """The number of frames whose time is uncertain. They cannot be labelled by time."""
    windows: int | None
    """The number of windows that the model can read, or None without a model."""
    episodes: tuple[Episode, ...] | None
    """None unless the `episodes` option was given."""
    notes: tuple[str, ...]
    """What was left out, and why."""


@takes_options
def record(
    output: str | Path | None = None,
    *,
    source: str | Path | None = None,
    devices: str = "*",
    progress: Callable[[int], object] = lambda frames: None,
    **options: Unpack[RecordKeywords],
) -> Recorded:
    """Save the frames that arrive at a broker, as `bitfleet record` does, until `seconds`, `frames` or Ctrl-C.

    With `source` (the command's `--from`), frames come from that recording instead. `labels` names a CSV of device,
    start, end and label to store with them, and `episodes` names such a CSV to write. `progress` is called with the
    number of frames so far: once when the recorder starts listening, and then every second.
    """
    label, labels, episodes = options.get("label"), options.get("labels"), options.get("episodes")
    check_names(output, episodes)
    if (seconds := options.get("seconds")) is not None and seconds < 0:
        raise BitfleetError(f"--seconds must be 0 or more, not {seconds:g}")
    if (max_frames := options.get("frames")) is not None and max_frames < 1:
        raise BitfleetError(f"--frames must be 1 or more, not {max_frames}")
    model = None if (model_option := options.get("model")) is None else model_from(model_option)
    if episodes is not None and not (model and model.exemplars):
        raise BitfleetError("--episodes needs --model, the .bfm from `train` or `teach`, to know what is familiar")
    if source is not None and output is None and (label or labels):
        raise BitfleetError("a recording is never changed; name its labelled copy with -o")
    if label is not None:
        label = checked_label(str(label))
    notes: list[str] = []
    encoding, time_format = options.get("encoding"), options.get("time_format")
    spans = [] if labels is None else read_spans(labels, notes, encoding, time_format)
    if source is not None:
        recording, is_wanted = read_recording(source), glob_matcher([devices])
        recording.received = [received for received in recording.received if is_wanted(received.device)]
        recording.start = recording.start._replace(label=label or recording.start.label)
        recording.spans, recording.model = spans or recording.spans, model or recording.model
    elif output is not None:
        empty = Recording(Path(output), RecordingStart(time.time(), label or ""), spans=spans, model=model)
        recording = _record_from_broker(empty, devices, progress, notes, options)
    else:
        raise BitfleetError("name the recording to make with -o, or one to read with --from")
    recorded = _summary(recording, model, notes, with_episodes=episodes is not None)
    if source is not None and output is not None:
        with create(output) as file:
            file.add([*_preamble(recording), *recording.received])
    if episodes is not None:
        check_new(episodes)
        write_atomically(episodes, as_csv(recorded.episodes or ()).encode())
    return recorded


def _record_from_broker(
    empty: Recording, devices: str, progress: Callable[[int], object], notes: list[str], options: RecordKeywords
) -> Recording:
    """Write the file of a recording that has no frames yet, and read it back. What was left out is added to `notes`."""
    settings = select(options, RecordKeywords)
    seconds, max_frames = settings.get("seconds", math.inf), settings.get("frames")
    prefix = settings.get("prefix", DEFAULT_PREFIX)
    listener = Listener(Broker.parse(settings.get("broker", DEFAULT_URL)), prefix, devices)
    _listen(listener, empty, seconds, max_frames, progress)
    notes += listener.notes
    recording = read_recording(empty.path)
    if not recording.received:
        empty.path.unlink()
        topics = Topics(prefix)
        lines = [
            f"no frames came on {topics.up(devices)} or {topics.forwarded_frame(devices)}, so nothing was saved",
            "Serial and LoRaWAN frames come only through a running gateway that forwards them (`output.frames`)",
        ]
        raise BitfleetError("\n".join(lines + notes))
    return recording


def check_names(output: str | Path | None, episodes: str | Path | None) -> None:
    if output is not None and Path(output).suffix.lower() != SUFFIX:
        raise BitfleetError(f"{output}: a recording's name ends in {SUFFIX}, so that other commands recognise it")
    check_outputs([output, episodes], [])
    for path in output, episodes:
        if path is not None:
            check_new(path)


def _preamble(recording: Recording) -> list[RecordingStart | Span | Model]:
    return [recording.start, *([recording.model] if recording.model else []), *recording.spans]


def _listen(
    listener: Listener, recording: Recording, seconds: float, max_frames: int | None, progress: Callable[[int], object]
) -> None:
    with listener.subscribed() as early_frames, create(recording.path) as file, suppress(KeyboardInterrupt):
        file.add(_preamble(recording))
        received, count, synced_at, deadline = early_frames, 0, -math.inf, time.monotonic() + seconds
        while True:
            to_save = received[: None if max_frames is None else max_frames - count]
            file.add(to_save)
            count, now = count + len(to_save), time.monotonic()
            if count == max_frames or now >= deadline:
                return
            if now - synced_at >= _SYNC_S:
                synced_at = now
                file.sync()
                progress(count)
            received = listener.poll()


def _summary(recording: Recording, model: Model | None, notes: list[str], *, with_episodes: bool) -> Recorded:
    windows = episodes = None
    if model is None:
        notes += recording.notes
    else:
        by_device = device_windows(recording, model, notes)
        windows = sum(len(part.ends) for part in by_device)
        if recording.start.label or recording.spans:
            notes += unlabelled_note(recording, by_device)
        if with_episodes:
            episodes = tuple(episode for part in by_device for episode in episodes_in(part, model))
    if uncertain := sum(item.time_uncertain for item in recording.received):
        notes.append(f"{counted(uncertain, 'frame')} may have been delayed in transit, and cannot be labelled by time")
    devices = tuple(sorted({item.device for item in recording.received}))
    return Recorded(len(recording.received), devices, uncertain, windows, episodes, tuple(notes))
