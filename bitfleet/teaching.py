"""`bitfleet.teach`: a new classifier for a model's existing encoder, from recordings, data files or codes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge import blob
from bitfleet._edge.arrays import Array, Codes
from bitfleet._edge.errors import BitfleetError, BlobError
from bitfleet._edge.inference.model import Classes, Model
from bitfleet._edge.learn.incremental.teach import Taught, teach_codes
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet.arguments import Note, Paths, check_output_files, column, model_from, paths_from, quiet
from bitfleet.data import DataOptions, files, read_for
from bitfleet.data.names import relabel, unify_names
from bitfleet.data.recorded_codes import check_options_for_codes
from bitfleet.data.source import MISSING, Categorical, NoLabelsError, ReadLog
from bitfleet.options.commands import TeachKeywords
from bitfleet.options.keywords import takes_options
from bitfleet.recording.file import SUFFIX, Recording, read_recording
from bitfleet.recording.spans import read_spans
from bitfleet.recording.windows import device_windows, unlabelled_note
from bitfleet.text.phrases import counted, listed
from bitfleet.versioning import versions_of


class _Examples(NamedTuple):
    """Encoded windows from one device of a recording, or from all the data files."""

    codes: Codes
    labels: Categorical
    groups: Array


@takes_options
def teach(
    model: Model | str | Path,
    data: Paths | ArrayLike,
    output: str | Path | None = None,
    *,
    groups: ArrayLike | None = None,
    note: Note = quiet,
    **options: Unpack[TeachKeywords],
) -> Taught:
    """Add classes to a model or adapt it, keeping its encoder, as `bitfleet teach` does.

    `data` is one of:
    - recordings, optionally with `labels` naming a CSV of device, start, end and label;
    - data files as for `train`, with the same options for reading them;
    - an array of codes in time order, with an array of `labels` and optionally one of `groups`.

    The result has the new `model`, and the scores from before and after.
    """
    labels, afresh, seed = options.get("labels"), bool(options.get("afresh")), options.get("seed") or 0
    if seed < 0:
        raise BitfleetError(f"--seed must be 0 or more, not {seed}")
    old_model, log = model_from(model), ReadLog()
    if labels is None or isinstance(labels, str | os.PathLike):
        if groups is not None:
            raise BitfleetError("groups=... goes with an array; for files, name the column with group=...")
        paths = files.find(paths_from(data), log)
        check_output_files({"model": output}, [*paths, labels])
        try:
            examples = _from_files(old_model, paths, DataOptions.of(options), log)
            codes, labels, groups = _labelled(examples, () if afresh else old_model.classes, log)
        finally:
            for line in log.notes:
                note(line)
    else:
        check_output_files({"model": output}, [])
        codes = np.asarray(data)
        labels = column("labels", labels, len(old_model.classify(codes)))
        groups = None if groups is None else column("groups", groups, len(codes))
    taught = teach_codes(old_model, codes, labels, groups, afresh=afresh, seed=seed)
    if taught.unsound:
        note(f"Left out {counted(taught.unsound, 'window')} in which the device reported a fault of its sensor")
    _note_excused(old_model, taught.model, codes, note)
    if output is not None:
        if not options.get("drop_classes"):
            _check_keeps_classes(taught.model, Path(output))
        blob.save(taught.model, output)
    return taught


def _note_excused(old: Model, taught: Model, codes: Codes, note: Note) -> None:
    """Say so if teaching has made a fault sound, since the device that was recorded may really have been broken."""
    faults = old.faults(codes)
    if len(excused := faults[(faults > 0) & (taught.faults(codes) == 0)]):
        note(
            f'Learnt {counted(len(excused), "window")} with a fault, most often "'
            f'{old.fault_text(int(np.bincount(excused).argmax()))}". That is now sound in their class; '
            "if the sensor was broken, teach the earlier model again without them"
        )


def _check_keeps_classes(taught: Model, output: Path) -> None:
    """Refuse to take classes away from the devices that a gateway serves from `output`."""
    encoder_id, kept = PayloadCodec(taught).encoder_id, set(map(str, taught.classes))
    with suppress(BlobError):  # there is no model to replace
        served = next((each for each in versions_of(output) if each.encoder_id == encoder_id), None)
        if served and (dropped := [str(label) for label in served.classes if str(label) not in kept]):
            raise BitfleetError(
                f"{output} would lose {counted(len(dropped), 'class')}: {listed(dropped)}. Nothing was written. "
                f"To keep every class, teach {served.path} itself, without --afresh; or give --drop-classes"
            )


def _from_files(model: Model, paths: list[Path], options: DataOptions, log: ReadLog) -> list[_Examples]:
    labels, notes = options.labels, log.notes
    recordings = [read_recording(path) for path in paths if files.suffix(path) == SUFFIX]
    # Raw samples from a device with no model (frame id 0) still need cutting into windows, so they count as data files.
    recordings = [recording for recording in recordings if any(item.frame.id for item in recording.received)]
    data_files = [path for path in paths if path not in {recording.path for recording in recordings}]
    spans = read_spans(labels, notes, options.encoding, options.time_format) if labels and recordings else []
    if options.label and not data_files:
        raise BitfleetError("--label names a data file's column; label a recording with --labels or `record --from`")
    if not data_files:
        check_options_for_codes(options)
    examples = []
    for recording in recordings:
        recording.spans = spans or recording.spans
        examples += _from_recording(model, recording, notes)
    relabel([part.labels for part in examples], options, log)
    if data_files:
        data = read_for(model, data_files, options, labelled=True, training=True)
        notes += data.notes
        groups = np.full(len(data), "") if data.groups is None else data.groups.astype(str)
        file_labels = Categorical.of_text(np.asarray(data.labels, str))
        examples.append(_Examples(model.encode(data.windows), file_labels, groups))
    return examples


def _from_recording(model: Model, recording: Recording, notes: list[str]) -> list[_Examples]:
    devices = device_windows(recording, model, notes)
    notes += unlabelled_note(recording, devices)
    return [
        _Examples(windows.values, Categorical.of_text(windows.labels), np.full(len(windows.values), windows.device))
        for windows in devices
    ]


def _labelled(examples: Sequence[_Examples], classes: Classes, log: ReadLog) -> tuple[Codes, Array, Array | None]:
    """The codes, labels and groups of the labelled windows. A label that is one of `classes` takes its spelling."""
    names = unify_names([part.labels for part in examples], log, classes)
    label_indices = np.concatenate([part.labels.codes for part in examples])
    if not (kept := label_indices != MISSING).any():
        raise NoLabelsError(
            "no window has a label; give --labels, with times that cover whole windows, or `record --label`"
        )
    codes, groups = np.vstack([part.codes for part in examples]), np.concatenate([part.groups for part in examples])
    return codes[kept], names[label_indices[kept]], groups[kept]
