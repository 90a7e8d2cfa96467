"""The options of `train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from bitfleet._edge.choices import DEFAULT_FALSE_ALARMS, Method, Preset, Sampling, Sensing, Solver
from bitfleet.options.data import DataKeywords
from bitfleet.options.keywords import Help

if TYPE_CHECKING:
    from bitfleet._edge.inference.model import Model


class ModelKeywords(TypedDict, total=False):
    """The budget and the method. Whatever is not given is chosen on held-out rows."""

    bits: Annotated[int | None, Help("Budget", "N", "At most this many bits on air for each window.")]
    flash: Annotated[int | str | None, Help("Budget", "SIZE", "At most this much on the device; 4k is 4,096 bytes.")]
    instructions: Annotated[
        int | None, Help("Budget", "N", "At most this many from a window's samples to its label, on a Cortex-M0+.")
    ]
    ram: Annotated[int | str | None, Help("Budget", "SIZE", "At most this much RAM on the device, besides the stack.")]
    compact: Annotated[bool | None, Help("Budget", None, "Add a codebook, for shorter frames.")]
    no_sensor_check: Annotated[
        bool | None, Help("Budget", None, "Leave out the check for a broken sensor, which takes a few bits and bytes.")
    ]
    method: Annotated[Method | None, Help("Method", None, "The classifier. Default: tuned tables.")]
    sensing: Annotated[
        Sensing | None,
        Help("Method", None, "The hyperplanes. Default: learned. With random and gaussian, --bits is exact."),
    ]
    preset: Annotated[Preset | None, Help("Method", None, "A paper's method, as published.")]
    levels: Annotated[int | Literal["auto"] | None, Help("Method", "N|auto", "The widest tuple of counted tables.")]
    landmarks: Annotated[int | None, Help("Method", "N", "Take distances to this many training rows as input.")]
    plan: Annotated[
        str | Path | None,
        Help("Method", "FILE|LAYOUT", "A control file, or one-vs-rest, one-vs-one, adjacent, balanced or auto."),
    ]
    sampling: Annotated[Sampling | None, Help("Method", None, "How border points are found. Default: tuned.")]
    solver: Annotated[
        Solver | None, Help("Method", None, "How partitions' probabilities become classes'. Default: constrained.")
    ]
    border_options: Annotated[
        str | None, Help("Method", "TEXT", "libAGF's options for each \"\" in a plan, as in '-s 100 -W 40'.")
    ]
    false_alarms: Annotated[
        float | None,
        Help(
            "Method", "SHARE", f"The share of familiar windows to flag as unfamiliar. Default: {DEFAULT_FALSE_ALARMS}."
        ),
    ]
    seed: Annotated[int | None, Help(None, "N", "The same seed gives the same bytes. Default: 0.")]


class TrainKeywords(ModelKeywords, DataKeywords, total=False):
    encoder: Annotated[
        "Model | str | Path | None",
        Help("Method", "M.bfm", "Keep this model's encoder, so that no device needs a reflash."),
    ]
    test: Annotated[
        str | int | Path | Sequence[str | int | Path] | None,
        Help("Data", "A,B,...", "Groups or files to keep out of training, for a final figure; wildcards work."),
    ]
    report: Annotated[str | Path | None, Help(None, "FILE.html", "Write a report on the validation.")]
