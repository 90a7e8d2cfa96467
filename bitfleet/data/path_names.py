"""Taking labels, groups and sensors from the files' paths."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from bitfleet._edge.errors import BitfleetError
from bitfleet.data.files import ARCHIVES, stem, suffix
from bitfleet.data.options import FILE, FOLDER, NONE, DataOptions
from bitfleet.data.vocabulary import SENSOR, SPLITS, SUBJECTS
from bitfleet.text.phrases import listed

_SUBJECT = re.compile(rf"(?<![a-z])(?:{'|'.join(SUBJECTS)}|sub)[ _-]?\d+|^[spu]\d+(?![^\W_])", re.IGNORECASE)
_TIMESTAMP = re.compile(r"\d{4}-?\d\d-?\d\d(?:[T _.-]?\d)*Z?")
_WORD_AND_NUMBER = re.compile(r"([^\W\d_]+(?:[ _-][^\W\d_]+)*)((?:[ _.-]*\(?\d+\)?)?)(?:[ _.-]+\d+| ?\(\d+\))*")
_LABEL_AND_ID = re.compile(r"([^.]+)\.((?:[^.]*\.)*(?:[a-z0-9]{8}|\d{9,})(?:\..*)?)")  # Edge Impulse's convention
# MetaWear's app follows the sensor's name with its rate and the firmware's version.
_SENSOR = re.compile(rf"(?<![^\W\d_])({SENSOR})(?![^\W\d_])(?:_[\d.]+Hz(?:_[\d.]+\d)?)?", re.IGNORECASE)
_APP_FILE = re.compile("accelerometer|gyroscope|magnetometer|linear acceleration", re.IGNORECASE)
_WORD_EDGE = r"(?!(?<=[^\W\d_])[^\W\d_]|(?<=\d)\d)"
_FIELDS = {"label", "group", "sensor"}


@dataclass(frozen=True)
class Stream:
    """Where a file belongs: its recording's path, and its sensor if that recording has a file for each."""

    path: Path
    recording: Path
    sensor: str = ""


@dataclass(frozen=True)
class PathNames:
    """A label or a group for each file, from its path."""

    names: tuple[str, ...]
    origin: str
    """The part of the path that they came from, for messages."""
    option: str = ""
    """The option that chooses them."""
    explicit: bool = False
    """Whether an option asked for them. If not, a column in the file takes precedence."""
    note: str = ""


def streams(paths: Sequence[Path], options: DataOptions, model_channels: Sequence[str]) -> list[Stream]:
    """Files are the sensors of one recording if their paths differ only in a sensor's name."""
    if _has_field(options, "sensor"):
        sensors = [_match(path, options.pattern or "")["sensor"] for path in paths]
        return [_stream(path, sensor, sensor) for path, sensor in zip(paths, sensors, strict=True)]
    alone = [Stream(path, path) for path in paths]
    if options.sensor not in (None, FILE):
        return alone
    known = {name.split(".")[0] for name in model_channels if "." in name}
    exports = {
        path.parent for path in paths if options.sensor or stem(path) in known or _APP_FILE.fullmatch(stem(path))
    }
    found = []
    for path in paths:
        if path.parent in exports:
            found.append(Stream(path, path.parent, stem(path)))
        elif match := _SENSOR.search(stem(path)):
            found.append(_stream(path, match[1], match[0]))
        elif _SENSOR.fullmatch(path.parent.name):
            found.append(_stream(path, path.parent.name, ""))
        else:
            found.append(Stream(path, path))
    by_recording = defaultdict(set)
    for stream in found:
        by_recording[stream.recording].add(stream.sensor)
    is_models = any(name.startswith(f"{stream.sensor}.") for stream in found for name in model_channels[:1])
    return found if is_models or any(len(sensors) > 1 for sensors in by_recording.values()) else alone


def _stream(path: Path, sensor: str, mention: str) -> Stream:
    """The recording's path is the file's without the sensor's folder, and without its `mention` in the name."""
    folder = Path(*(part for part in path.parent.parts if part != sensor))
    name = re.sub(rf"[ _-]?(?<![^\W\d_]){re.escape(mention)}", "", stem(path), count=1) if mention else stem(path)
    return Stream(path, folder / (name.strip(" _-") + path.suffix) if name.strip(" _-") else folder, sensor)


def path_labels(files: Sequence[Stream], options: DataOptions, classes: Sequence[object] = ()) -> list[PathNames]:
    """The plausible ways to label the files: as the options say, or by the part of the path that holds classes."""
    if options.label or _has_field(options, "label"):
        return _from_options(files, "label", options.label, options)
    folders = _named(files, _folder, "the folder's name", "--label folder")
    whole_names = _named(files, _file, "the file's name", "--label file")
    is_dated = all(map(_TIMESTAMP.search, folders.names))  # then an app named each for one recording
    choices = [
        (is_dated and _words_of(folders)) or folders,
        *filter(None, [_words_of(whole_names)]),
        _named(files, _grandparent, "the grandparent folder's name", "--pattern '{label}/*/*'"),
    ]
    known = {str(name).casefold() for name in classes}
    if fits := [choice for choice in (*choices, whole_names) if known & {name.casefold() for name in choice.names}]:
        return [max(fits, key=lambda choice: sum(name.casefold() in known for name in choice.names))]
    choices = [choice for choice in choices if _could_be_classes({name.casefold() for name in choice.names})]
    choices = [choice for choice in choices if not all(re.search(r"\d", name) for name in choice.names)] or choices
    # In ann/walk.csv and bob/run.csv and so on, nothing says which part is the subject and which the class.
    combinations = len(set(zip(*(choice.names for choice in choices), strict=True)))
    return choices[:1] if all(len(set(choice.names)) == combinations for choice in choices) else choices


def _words_of(whole: PathNames) -> PathNames | None:
    """The names without their ids, dates, subjects and numbers, if that leaves only words."""
    dotted = [match for name in whole.names if (match := _LABEL_AND_ID.fullmatch(name))]
    if len(dotted) == len(whole.names) and any(re.search(r"\d", match[2]) for match in dotted):
        return replace(whole, names=tuple(match[1] for match in dotted), option="--pattern '{label}.*'")
    parts = [match for name in whole.names if (match := _WORD_AND_NUMBER.fullmatch(_undated(_SUBJECT.sub("", name))))]
    if len(parts) < len(whole.names):
        return None
    spellings: dict[str, dict[str, bool]] = defaultdict(dict)  # each word's names, and whether each has a number
    for match in parts:
        spellings[match[1]][match[0]] = bool(match[2])
    word = max(spellings, key=lambda word: len(spellings[word]))
    words, examples = tuple(match[1] for match in parts), listed(list(spellings[word]), 4)
    if len(spellings[word]) == 1:
        return replace(whole, names=words)
    # Off, Speed_1 and Speed_2: if the numbers counted takes, every name would have one.
    numbered = [[*names.values()] for names in spellings.values()]
    if [False] in numbered and all(flags == [False] or all(flags) for flags in numbered):
        note = f"Kept {examples} as separate classes; --relabel '{word}*={word}' merges them"
        return replace(whole, names=tuple(match[0] for match in parts), note=note)
    note = f"Merged names that differ only in a number, such as {examples}; {whole.option} keeps them apart"
    return replace(whole, names=words, option="--pattern '{label}_*'", note=note)


def _could_be_classes(names: set[str]) -> bool:
    splits = {*SPLITS} - ({"train"} if len(names) > 2 else set())  # beside bus and car, it is a vehicle
    return len(names) > 1 and not names & splits and not any(map(_SUBJECT.search, names))


def differ_in_words(files: Sequence[Stream]) -> bool:
    """Whether the files' names differ in more than numbers and the names of subjects and splits."""
    names = {re.sub(r"[\W\d_]", "", _undated(_SUBJECT.sub("", _file(file)))).casefold() for file in files}
    return len(names - {*SPLITS}) > 1


def path_groups(files: Sequence[Stream], options: DataOptions) -> PathNames | None:
    """Groups as the options say; otherwise subjects such as "user07", if every path names one."""
    if options.group or _has_field(options, "group"):
        return next(iter(_from_options(files, "group", options.group, options)), None)
    choices = []
    for part, origin in (
        (_file, "the file's name"),
        (_folder, "the folder's name"),
        (_grandparent, "the grandparent folder's name"),
    ):
        subjects = tuple(match[0] for file in files if (match := _SUBJECT.search(part(file))))
        if len(subjects) == len(files) and len(set(subjects)) > 1:
            choices.append(PathNames(subjects, origin))
    # In p1/s01.txt the s is more likely to count sessions or segments.
    return min(choices, key=lambda choice: bool(re.match(r"[sS]\d", choice.names[0])), default=None)


def _from_options(files: Sequence[Stream], field: str, choice: str | None, options: DataOptions) -> list[PathNames]:
    if choice == FOLDER:
        return [PathNames(tuple(map(_folder, files)), "the folder's name", explicit=True)]
    if choice == FILE:
        # Two classes' folders may each hold a 1.csv: the same label, perhaps, but not the same recording.
        names = tuple(_file(file) if field == "label" else str(file.recording) for file in files)
        return [PathNames(names, "the file's name", explicit=True)]
    if choice or not options.pattern:
        return []
    names = tuple(_match(file.path, options.pattern)[field] or "" for file in files)
    return [PathNames(names, f'the pattern "{options.pattern}"', explicit=True)]


def _has_field(options: DataOptions, field: str) -> bool:
    given = options.pattern and field in _compile(options.pattern).groupindex
    return bool(given) and getattr(options, field) != NONE


def _match(path: Path, pattern: str) -> re.Match[str]:
    tail = "/".join(path.absolute().parts[-1 - pattern.count("/") :])
    match = _compile(pattern).fullmatch(tail.removesuffix(path.name) + stem(path)) or _compile(pattern).fullmatch(tail)
    if not match:
        raise BitfleetError(f'{path}: the name does not fit --pattern "{pattern}"')
    return match


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    """Turn {label}, {group}, {sensor}, any other {field}, * and ? into a regular expression, unless it is one."""
    wildcards = {f"{{{field}}}": f"(?P<{field}>[^/]+?)" for field in _FIELDS} | {"*": "[^/]*", "?": "[^/]"}
    wildcards["{subject}"] = wildcards["{group}"]
    pieces = re.split(r"(\{\w*\}|[*?])", pattern)
    translated = [
        wildcards.get(piece, "[^/]+?") if index % 2 else re.escape(piece) for index, piece in enumerate(pieces)
    ]
    for index in range(2, len(pieces) - 1, 2):
        if not pieces[index] and "?" not in (pieces[index - 1], pieces[index + 1]):
            translated[index] = _WORD_EDGE  # two wildcards that touch may not share a word between them
    try:
        expression = re.compile(pattern if "(?P<" in pattern else "".join(translated), re.IGNORECASE)
    except re.error as error:
        raise BitfleetError(f'--pattern "{pattern}": {error.msg}') from None
    if not _FIELDS & {*expression.groupindex}:
        raise BitfleetError(
            f'--pattern "{pattern}" needs {{label}}, {{group}} or {{sensor}}, as in "{{label}}_{{group}}_*"'
        )
    return expression


def _named(files: Sequence[Stream], part: Callable[[Stream], str], origin: str, option: str) -> PathNames:
    return PathNames(tuple(map(part, files)), origin, option)


def _undated(name: str) -> str:
    return _TIMESTAMP.sub("", name).strip(" _-.")


def _file(file: Stream) -> str:
    """The recording's name: the file's, or that of the folder or archive that holds a file for each sensor."""
    return _name(file.recording) if file.recording == file.path.parent else stem(file.recording)


def _folder(file: Stream) -> str:
    """The nearest folder. An archive of one recording's sensors counts as a file."""
    folder = _home(file)
    return _name(folder.parent if file.recording == folder and suffix(folder) in ARCHIVES else folder)


def _grandparent(file: Stream) -> str:
    return _name(_home(file).absolute().parent)


def _home(file: Stream) -> Path:
    """The file's folder, not counting one that is named for its sensor."""
    return file.recording if file.recording == file.path.parent else file.recording.parent


def _name(folder: Path) -> str:
    return folder.stem if suffix(folder) in ARCHIVES else folder.absolute().name
