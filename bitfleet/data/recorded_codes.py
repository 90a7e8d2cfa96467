"""Reading recordings of codes for `predict` and `evaluate`, which have no samples to cut into windows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.encoded_windows import EncodedWindows
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import FrameKind
from bitfleet.data import files
from bitfleet.data.names import relabel, unify_names
from bitfleet.data.options import DataOptions
from bitfleet.data.source import MISSING, Categorical, NoLabelsError, ReadLog
from bitfleet.recording.file import SUFFIX, Recording, read_recording
from bitfleet.recording.spans import read_spans
from bitfleet.recording.windows import device_windows, unlabelled_note
from bitfleet.text.phrases import counted


def recordings_of_codes(paths: list[Path], model: Model) -> list[Recording]:
    """The recordings at these paths, or none if they are to be read as data files, as those of raw samples are."""
    found, readable = files.find(paths, ReadLog(), "test"), PayloadCodec(model).digests

    def holds_codes(recording: Recording) -> bool:
        types = {(item.frame.kind, item.frame.id) for item in recording.received}
        others = {(kind, frame_id) for kind, frame_id in types if kind is not FrameKind.RAW}
        return others == types or not others.isdisjoint(readable)

    recordings = [read_recording(path) for path in found if files.suffix(path) == SUFFIX]
    coded = list(filter(holds_codes, recordings))
    if coded and (others := [path for path in found if files.suffix(path) != SUFFIX]):
        raise BitfleetError(f"{coded[0].path} is a recording of codes, and {others[0]} is not; give them separately")
    return recordings if coded else []


def read_codes(model: Model, recordings: list[Recording], options: DataOptions, *, labelled: bool) -> EncodedWindows:
    """Each recording's windows, device by device. If `labelled`, only those that have a label."""
    check_options_for_codes(options)
    log, parts, sources = ReadLog(), [], []
    spans = read_spans(options.labels, log.notes, options.encoding, options.time_format) if options.labels else []
    for recording in recordings:
        labelled_recording = replace(recording, spans=spans or recording.spans)
        devices = device_windows(labelled_recording, model, log.notes)
        log.notes += unlabelled_note(labelled_recording, devices) if labelled else []
        parts += devices
        sources += [str(recording.path)] * len(devices)
    part_of = np.repeat(np.arange(len(parts)), [len(part.ends) for part in parts])
    codes, saturated, times, texts = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("values", "saturated", "ends", "labels")
    )
    kept, labels = np.arange(len(codes)), None
    if labelled:
        column = Categorical.of_text(texts)
        relabel([column], options, log)
        names = unify_names([column], log, model.classes)
        if not len(kept := np.flatnonzero(column.codes != MISSING)):
            raise NoLabelsError("; ".join([*log.notes, "no window has a label, so give --labels or `record --label`"]))
        labels = names[column.codes[kept]]
    signal, devices_read = model.encoder.signal, np.array([part.device for part in parts], object)[part_of[kept]]
    read = f"Read the codes of {counted(len(kept), 'window')} from {counted(len(set(devices_read)), 'device')}"
    dataset = Dataset(
        np.empty((len(kept), signal.window, 0), np.float32),
        labels,
        groups=devices_read.astype(str),
        recordings=part_of[kept],
        rate_hz=signal.rate_hz,
        hop=signal.hop,
        notes=(read, *log.notes),
        files=np.array(sources, object)[part_of[kept]] if len(recordings) > 1 else None,
    )
    return EncodedWindows(dataset, codes[kept], saturated[kept], times[kept])


def check_options_for_codes(options: DataOptions) -> None:
    """Refuse the options that are about samples and columns, rather than ignore them."""
    for name, value in vars(options).items():
        if name not in ("labels", "relabel", "encoding", "time_format") and value != getattr(DataOptions(), name):
            raise BitfleetError(f"--{name.replace('_', '-')} does not apply to a recording of codes")
