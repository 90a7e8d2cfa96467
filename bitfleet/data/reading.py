"""From paths to labelled sources: each file is read, sensors are joined, and labels and groups are added."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bitfleet._edge.errors import BitfleetError
from bitfleet.data import channels, files, labels, path_names
from bitfleet.data.error_codes import handle_error_codes
from bitfleet.data.files import DataFile
from bitfleet.data.formats import FileReader
from bitfleet.data.join import join_sensors
from bitfleet.data.lines import lines_to_windows
from bitfleet.data.names import relabel
from bitfleet.data.options import FILE, NONE, DataOptions
from bitfleet.data.path_names import PathNames, Stream
from bitfleet.data.related_files import doubt_about_sensors, link_parts
from bitfleet.data.source import Categorical, Expectations, NoLabelsError, ReadLog, Source, check_size
from bitfleet.text.phrases import listed

if TYPE_CHECKING:
    from bitfleet._edge.inference.model import Model

ONLY_CLASS = "normal"


def read_sources(
    paths: Iterable[str | Path],
    options: DataOptions,
    model: "Model | None",
    log: ReadLog,
    *,
    labelled: bool,
    split: str,
    allow_one_class: bool = False,
) -> list[Source]:
    """A source for each recording, all with the same channels. If labels are wanted and absent, `log` has a doubt."""
    found = files.find(paths, log, split)
    found = [
        path for path in found if not (options.labels and path.resolve() == Path(options.labels).resolve())
    ] or found
    by_path = {file.path: file for file in files.unpack(found, log, split)}
    signal = model.encoder.signal if model else None
    streams = path_names.streams(list(by_path), options, signal.channels if signal else ())
    choices = []
    if labelled and not options.labels:
        choices = path_names.path_labels(streams, options, model.classes if model else ())
    groups = path_names.path_groups(streams, options)
    expected = _expectations(streams, choices, groups, options, model, labelled=labelled)

    sources = _read_files(by_path, streams, options, expected, log, split)
    handle_error_codes(sources, options, log)
    sources = join_sensors(sources, options, expected, log)
    channels.select(sources, options)
    lines_to_windows(sources, options, signal, log)
    channels.align(sources, options, signal)

    if groups:
        _name_by_path(sources, streams, groups, "groups", log)
    elif options.group not in (None, "", NONE) and not any(source.groups for source in sources):
        raise BitfleetError(
            f'{sources[0].path}: no column "{options.group}" for --group; to take the groups from the paths, give '
            "--group folder, --group file or --pattern"
        )
    if not (model or options.sensor or options.pattern or FILE in (options.label, options.group)):
        doubt_about_sensors(sources, log)
    for source in sources:
        source.groups = None if options.group == NONE else source.groups
        source.labels = None if options.label == NONE or not labelled else source.labels
    if labelled:
        if not (options.label or (choices and choices[0].explicit)):
            labels.apply_spans(sources, by_path, options, log)
        if len(choices) == 1:
            _name_by_path(sources, streams, choices[0], "labels", log)
        one_class = allow_one_class and not choices and not path_names.differ_in_words(streams)
        _settle_unlabelled(sources, choices, log, one_class=one_class or options.label == NONE)
        relabel([source.labels for source in sources], options, log, strict=not model)
        link_parts(sources, log)
    return sources


def _expectations(
    streams: Sequence[Stream],
    choices: Sequence[PathNames],
    groups: PathNames | None,
    options: DataOptions,
    model: "Model | None",
    *,
    labelled: bool,
) -> Expectations:
    window = str(options.window or "").strip()
    expected = Expectations(
        labelled,
        {stream.path: name for choice in choices[:1] for stream, name in zip(streams, choice.names, strict=True)},
        label_is_settled=bool(options.labels or (choices and choices[0].explicit)),
        group_is_settled=bool(groups and groups.explicit),
        is_signal=window != "1" and bool(window or options.rate),
        window_values=int(window) if window.isdecimal() else 0,
    )
    if not model:
        return expected
    signal = model.encoder.signal
    return replace(
        expected,
        is_signal=signal.window > 1,
        window_values=signal.window * signal.n_channels,
        channels=signal.channels,
        n_channels=signal.n_channels,
        classes=tuple(map(str, model.classes)),
        rate_hz=signal.rate_hz,
        model=model,
    )


def _read_files(
    by_path: dict[Path, DataFile],
    streams: Sequence[Stream],
    options: DataOptions,
    expected: Expectations,
    log: ReadLog,
    split: str,
) -> list[Source]:
    reader, info_labels = FileReader(options, expected, log, split), labels.InfoLabels(log)
    by_sensor = defaultdict(list)
    for stream in streams:
        by_sensor[stream.sensor].append(by_path[stream.path])
    sources: list[Source] = []
    size = 0
    for stream in streams:
        file = by_path[stream.path]
        file_sources = reader.read(file, stream.sensor, by_sensor[stream.sensor])
        if not file_sources and files.suffix(file.path) != ".npy":  # y.npy is read with its X.npy
            log.pass_over([file.path], "with no rows of readings")
        for source in file_sources:
            source.name, source.sensor = stream.recording, source.sensor or stream.sensor
            if expected.labelled and not options.label:
                info_labels.apply(file, source)
        check_size(file, size := size + sum(source.values.size for source in file_sources))
        sources += file_sources
    reader.finish()
    if not sources:
        raise BitfleetError(f"{listed([str(path) for path in by_path], 3)}: there are no rows of data")
    log.files = len({source.path for source in sources})
    return sources


def _name_by_path(
    sources: Sequence[Source], streams: Sequence[Stream], names: PathNames, column: str, log: ReadLog
) -> None:
    """Take the labels or the groups from the paths, where that was asked for or the files hold none."""
    by_path = {stream.path: name for stream, name in zip(streams, names.names, strict=True)}
    named = [source for source in sources if names.explicit or not getattr(source, column)]
    for source in named:
        setattr(source, column, Categorical.repeated(by_path[source.path], len(source.values)))
    if named:
        setattr(log, column.removesuffix("s"), names.origin)
        log.notes += filter(None, [names.note])


def _settle_unlabelled(
    sources: Sequence[Source], choices: Sequence[PathNames], log: ReadLog, *, one_class: bool
) -> None:
    """Make data with no labels one class if that is allowed. Otherwise say how labels can be given."""
    unlabelled = [source for source in sources if not source.labels]
    if one_class and len(unlabelled) == len(sources):
        log.label = "none"
        if len(names := dict.fromkeys(source.name.name for source in sources)) > 1:
            log.notes.append(f"Merged {listed(list(names), 4)} into one class; --label file keeps them apart")
        for source in sources:
            source.labels = Categorical.repeated(ONLY_CLASS, len(source.values))
    elif unlabelled:
        log.doubts.insert(0, NoLabelsError(f"{unlabelled[0].path}: {_how_to_label(unlabelled[0], choices, log)}"))
        for source in sources:
            source.labels = None


def _how_to_label(source: Source, choices: Sequence[PathNames], log: ReadLog) -> str:
    if choices:
        ways = (f"{choice.origin} ({listed([*dict.fromkeys(choice.names)], 3)}; {choice.option})" for choice in choices)
        return f"the label could be {' or '.join(ways)}; choose with that option, or another --label or --pattern"
    remedies = {
        ".npz": "add an array y",
        ".vec": "put its .cls beside it",
        ".wav": "put each class's files in a folder",
    }
    columns = listed([*log.unused, *source.channels], 8) or "by number: 1 is the first, -1 the last"
    remedy = remedies.get(files.suffix(source.path), f"name its column with --label ({columns})")
    return (
        f"no label was found; {remedy}, give a table of spans with --labels, or take it from the path with --label "
        "folder, --label file or a pattern such as --pattern '{label}_{group}_*'. --label none makes it all one class"
    )
