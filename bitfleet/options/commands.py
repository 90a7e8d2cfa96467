"""The options of `check-sensor`, `encode`, `pack`, `record` and `teach`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, TypedDict

from bitfleet._edge.choices import Solver
from bitfleet.options.data import DataKeywords
from bitfleet.options.gateway import BrokerKeywords
from bitfleet.options.keywords import Help

if TYPE_CHECKING:
    from bitfleet._edge.inference.model import Model

PackFormat: TypeAlias = Literal["bfm", "image", "c", "library", "arduino", "hex"]

_LABELS_HELP = Help(None, "FILE.csv", "Label windows by time, from a CSV with columns device, start, end and label.")


class EncodeKeywords(DataKeywords, total=False):
    per_frame: Annotated[int | None, Help(None, "N", "The number of windows in each frame, up to 255. Default: 1.")]
    send: Annotated[
        Literal["bits", "compact", "features", "label", "raw"] | None,
        Help(None, None, "The kind of frame. Default: the model's codes, compact if it has a codebook."),
    ]


class BoardKeywords(TypedDict, total=False):
    """How a board's counts become the model's channels."""

    sensor_scale: Annotated[
        Sequence[float] | float | str | None,
        Help("Device", "X,Y,...", "Physical units per sensor count: one value, or one for each channel."),
    ]
    sensor_offset: Annotated[
        Sequence[float] | float | str | None,
        Help("Device", "X,Y,...", "The physical value at which the sensor reads 0."),
    ]
    axes: Annotated[
        Sequence[str | int] | str | None,
        Help("Device", "ay,-ax,...", "For each of the model's channels, the board's that holds it; '-' inverts it."),
    ]


class _OutputKeywords(TypedDict, total=False):
    """The options that only `pack` has. They are a group of their own so that `--help` lists them first."""

    flash: Annotated[
        int | str | None, Help(None, "SIZE", "Shrink the classifier until the device image fits; 4k is 4,096 bytes.")
    ]
    format: Annotated[PackFormat | None, Help(None, None, "A whole model (bfm, the default), or a device's format.")]
    name: Annotated[
        str | None, Help("Device", "NAME", "The prefix of the C symbols. Default: the model's file name, less .bfm.")
    ]
    encoder_only: Annotated[bool | None, Help("Device", None, "Leave the classifier out.")]
    address: Annotated[int | str | None, Help("Device", "0x...", "The flash address of a hex image. Default: 0.")]
    std: Annotated[str | Path | None, Help("libAGF", "FILE", "The .std file that the model was trained with.")]
    solver: Annotated[
        Solver | None,
        Help("libAGF", None, "How class probabilities are derived from the partitions'. Default: constrained."),
    ]


class PackKeywords(_OutputKeywords, BoardKeywords, DataKeywords, total=False):
    pass


class CheckSensorKeywords(BoardKeywords, DataKeywords, total=False):
    device: Annotated[str | None, Help(None, "NAME", "The device or subject to check, if the recording has several.")]


class RecordKeywords(BrokerKeywords, total=False):
    label: Annotated[str | None, Help(None, "TEXT", "A label for the whole recording: what the devices are doing.")]
    labels: Annotated[str | Path | None, _LABELS_HELP]
    seconds: Annotated[float | None, Help(None, "S", "Stop after this many seconds. Default: run until Ctrl-C.")]
    frames: Annotated[int | None, Help(None, "N", "Stop after this many frames.")]
    model: Annotated[
        "Model | str | Path | None",
        Help(None, "M.bfm", "The devices' model. It gives raw samples their units, and --episodes needs it."),
    ]
    episodes: Annotated[
        str | Path | None, Help(None, "FILE.csv", "List the periods of unfamiliar windows, with labels to fill in.")
    ]
    encoding: Annotated[
        str | None, Help(None, "NAME", "The encoding of --labels, if it is not UTF-8, UTF-16 or cp1252.")
    ]
    time_format: Annotated[
        str | None, Help(None, "FORMAT", "How the --labels file writes times, as in '%d/%m/%Y %H:%M'.")
    ]


class TeachKeywords(DataKeywords, total=False):
    afresh: Annotated[bool | None, Help(None, None, "Discard the model's classes, and learn only the recordings'.")]
    drop_classes: Annotated[bool | None, Help(None, None, "Replace the output even if it has classes that are lost.")]
    seed: Annotated[int | None, Help(None, "N", "The same seed gives the same bytes. Default: 0.")]
