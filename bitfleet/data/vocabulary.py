"""The column names that people use for time, label, subject and id. Each tuple is in order of preference."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence
from functools import cache

LABELS = (
    "label", "labels", "class", "classes", "target", "activity", "gesture", "behaviour", "behavior", "annotation",
    "category", "groundtruth",
)  # fmt: skip
LIKELY_LABELS = (
    "exercise", "action", "posture", "event", "fault", "condition", "state", "status", "diagnosis", "species",
    "outcome", "stage", "mode", "type", "appliance", "gas", "y",
)  # fmt: skip
NOT_LABELS = (
    "side", "hand", "sex", "gender", "unit", "units", "sensor", "position", "location", "comment", "comments", "note",
    "notes", "remark", "split", "set",
)  # fmt: skip
DEVICES = ("device", "collar", "node", "sensor", "mac", "deveui", "station")
SUBJECTS = (
    "subject", "subj", "participant", "patient", "person", "user", "volunteer", "speaker", "animal", "cow", "calf",
    "sheep", "goat", "dog", "horse", "individual", "group", "machine", "household", "house", "site",
    *DEVICES,
)  # fmt: skip
QUANTITIES = ("entity", "sensor", "variable", "field", "metric", "channel", "signal", "parameter", "topic", "name")
"""What long format calls the column that says which quantity a row holds. `VALUES` are for the other column."""
VALUES = ("value", "reading")
MOTION_SENSOR = (
    r"(?:(?:linear|total|watch) ?)?(?:acc(?:el(?:erometer|eration)?)?|gyr(?:o(?:scope)?)?|mag(?:netometer)?)"
    r"(?: ?uncalibrated)?"
)
SENSOR = (
    rf"{MOTION_SENSOR}|gravity|orientation|quaternion|euler ?angles|barometer|pressure|temperature|humidity"
    r"|ambient ?light|location|heart ?rate"
)
PLACEMENTS = (
    "left",
    "right",
    "wrist",
    "arm",
    "ankle",
    "shank",
    "thigh",
    "leg",
    "foot",
    "hip",
    "waist",
    "chest",
    "neck",
)
RECORDINGS = (
    "recording", "record", "session", "trial", "take", "run", "experiment", "exp", "series", "segment", "clip",
    "repetition", "rep", "batch", "file", "filename",
)  # fmt: skip
CLIPS = ("sample", "sequence", "window", "instance", "example", "id")
TIMES = ("timestamp", "timestamps", "time", "datetime", "date", "elapsed", "uptime", "unixtime", "utc", "epoch", "epoc")
SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanos", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
STATISTICS = (
    "mean", "avg", "std", "stdev", "sd", "var", "variance", "min", "max", "median", "mad", "iqr", "skew", "skewness",
    "kurt", "kurtosis", "entropy", "zcr", "mfcc", "feature", "feat",
)  # fmt: skip
SPLIT_NAMES = {"train": ("train", "training"), "test": ("test", "testing")}
SPLITS = (*SPLIT_NAMES["train"], *SPLIT_NAMES["test"], "val", "valid", "validation", "dev", "data", "raw")

_SUFFIXES = ("name", "id", "no", "nr", "num", "number", "code", "index", "idx", "type", "label")
_ID_WORDS = ("id", "uid", "uuid", "index", "idx", "seq", "sequence", "counter", "serial", "number", "nr", "fold")
_ID_NAMES = ("no", "row", "line", "sample", "samples", "frame", "packet", "tick", "ticks", "sampleno", "rowid")


@cache
def normalised(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return "".join(words(name))


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.casefold())


def rank(name: str, nouns: tuple[str, ...]) -> int | None:
    """How well a name such as "Subject" or "subject_id" fits the nouns: 0 is best, and None is not at all."""
    text = normalised(name)
    for position, noun in enumerate(nouns):
        if text.startswith(noun) and text[len(noun) :] in (endings := ("", *_SUFFIXES)):
            return position * len(endings) + endings.index(text[len(noun) :])
    return None


@cache
def is_time(name: str) -> bool:
    """Whether a name says "timestamp" and nothing else, units aside."""
    rest = [word for word in words(name) if word not in SECONDS_IN]
    return (
        "".join(rest) in TIMES
        or (bool(rest) and all(word in TIMES for word in rest))
        or "timestamp" in normalised(name)
    )


@cache
def may_be_time(name: str) -> bool:
    """Whether a name fits a clock, though it may fit a temperature or a duration too."""
    rest = [word for word in words(name) if word not in SECONDS_IN]
    unit = normalised(name) in SECONDS_IN and normalised(name) not in ("s", "h", "min")
    return is_time(name) or unit or rest in (["t"], ["ts"]) or bool({*rest} & {*TIMES})


def are_features(names: Sequence[str]) -> bool:
    """Whether the columns hold statistics of windows, and not samples."""
    statistics = sum(any(word.rstrip("0123456789") in STATISTICS for word in words(name)) for name in names)
    return 3 * statistics > len(names)


@cache
def is_id(name: str) -> bool:
    """Whether an integer column with this name identifies a row or repeats its label."""
    parts = words(name)
    named = any(rank(name, nouns) is not None for nouns in (LABELS, SUBJECTS, RECORDINGS))
    return (
        named
        or not parts
        or parts[-1] in _ID_WORDS
        or parts[0] in ("id", "unnamed", "index")
        or normalised(name) in _ID_NAMES
    )


def is_axis(name: str) -> bool:
    return bool(re.fullmatch(r"(?:[agmw]|acc\w*|gyr\w*|mag\w*)?[xyz]", normalised(name)))


def locate(name: str, names: Sequence[str]) -> int | None:
    """The index of the column with that name, ignoring letter case, spaces and punctuation."""
    if name in names:
        return names.index(name)
    return next((column for column, other in enumerate(names) if normalised(other) == normalised(name) != ""), None)


def matching(wildcard: str, names: Sequence[str]) -> list[int]:
    """The indices of the name itself, or else of the names that fit it as a wildcard or belong to it as a sensor."""
    if "*" not in wildcard and (exact := locate(wildcard, names)) is not None:
        return [exact]
    patterns = wildcard.casefold(), wildcard.casefold() + ".*"
    return [
        index
        for index, name in enumerate(names)
        if any(fnmatch.fnmatchcase(name.casefold(), pattern) for pattern in patterns)
    ]
