"""The options of every command that reads data files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from bitfleet.options.keywords import Help

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class DataKeywords(TypedDict, total=False):
    """How to read data files. Whatever is not given is worked out from the files."""

    label: Annotated[
        str | int | None,
        Help("Data", "COLUMN", "The column of labels, 'folder' or 'file' to use that name, or 'none'."),
    ]
    labels: Annotated[
        "str | Path | ArrayLike | None",
        Help("Data", "FILE.csv", "Take labels from a table of spans: file or device, start, end and label."),
    ]
    relabel: Annotated[
        str | Mapping[str, str | None] | None,
        Help("Data", "OLD=NEW,...", "Rename, merge or drop labels, as in 'jog=run,stairs_*=stairs,other='."),
    ]
    group: Annotated[
        str | int | None, Help("Data", "COLUMN", "Who or what was measured: a column, 'folder', 'file' or 'none'.")
    ]
    time: Annotated[str | int | None, Help("Data", "COLUMN", "The column of timestamps, or 'none'.")]
    sensor: Annotated[
        str | int | None,
        Help("Data", "COLUMN", "What tells one recording's sensors apart: a column, 'file' or 'none'."),
    ]
    channels: Annotated[
        str | Sequence[str | int] | None,
        Help("Data", "A,B,...", "The sensors' columns; wildcards such as 'acc_*' work."),
    ]
    ignore: Annotated[
        str | Sequence[str | int] | None, Help("Data", "A,B,...", "Columns or sensors to leave out; wildcards work.")
    ]
    missing: Annotated[
        str | float | Sequence[str | float] | None,
        Help("Data", "X,Y,...", "Error codes that stand for no reading, such as -9999, or 'none'."),
    ]
    pattern: Annotated[
        str | None, Help("Data", "TEXT", "Take label, group or sensor from file names, as in '{label}_{group}_*'.")
    ]
    rate: Annotated[float | None, Help("Data", "HZ", "The files' sample rate, if timestamps do not give it.")]
    resample: Annotated[float | None, Help("Data", "HZ", "Convert recordings to the device's sample rate.")]
    window: Annotated[
        int | str | None,
        Help("Data", "LENGTH", "A window's length, in samples or as a duration such as 2.5s. Use 1 for a table."),
    ]
    hop: Annotated[int | str | None, Help("Data", "LENGTH", "The step from one window's start to the next one's.")]
    layout: Annotated[
        Literal["interleaved", "blocks"] | None,
        Help("Data", None, "The order of the axes if each line is a window: x y z x y z, or x x y y z z."),
    ]
    scale: Annotated[
        float | str | Sequence[float] | None,
        Help("Data", "X,Y,...", "Multiply samples by one factor, or one for each channel. 1 skips the check of units."),
    ]
    encoding: Annotated[str | None, Help("Data", "NAME", "The encoding of text that is not UTF-8, UTF-16 or cp1252.")]
    delimiter: Annotated[str | None, Help("Data", "MARK", "The delimiter of text files, if it is detected wrongly.")]
    decimal: Annotated[str | None, Help("Data", "MARK", "The decimal mark, '.' or ',', if a file leaves it in doubt.")]
    time_format: Annotated[str | None, Help("Data", "FORMAT", "How dates are written, as in '%d/%m/%Y %H:%M:%S'.")]
