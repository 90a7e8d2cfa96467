"""Reading users' data files into a `Dataset` of windows.

1. `files` finds the files, and a reader in `formats` turns each into sources: named, timed streams with their labels.
2. `join` makes one source of each recording's sensors, and `reading` adds labels and groups from spans and paths.
3. `assemble` cuts the sources into windows.

Along the way a `ReadLog` collects what was detected and what was left out, which `notes` turns into lines for the user.
Where two readings are plausible, a step stops and names the option that settles it.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation import unit_check
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet.data.assemble import DatasetBuilder
from bitfleet.data.leaks import without_leaks
from bitfleet.data.notes import summary
from bitfleet.data.options import DataOptions
from bitfleet.data.reading import read_sources
from bitfleet.data.source import NoLabelsError, ReadLog

if TYPE_CHECKING:
    from bitfleet._edge.inference.model import Model

__all__ = ["DataOptions", "NoLabelsError", "ReadLog", "read_as_found", "read_for", "read_training"]


def read_training(
    paths: Iterable[str | Path], options: DataOptions | None = None, *, allow_one_class: bool = False
) -> Dataset:
    """Read labelled windows to train on. The result's `notes` say what was used and what was left out.

    Data with no labels at all is refused, unless `allow_one_class` makes it the class "normal".
    """
    return _read(paths, options or DataOptions(), None, ReadLog(), allow_one_class=allow_one_class)


def read_as_found(paths: Iterable[str | Path], options: DataOptions) -> tuple[Dataset, ReadLog]:
    """Read as for training, but leave in the log's `doubts` whatever training would stop at."""
    log = ReadLog()
    return _read(paths, options, None, log, stop_at_doubts=False), log


def read_for(
    model: "Model",
    paths: Iterable[str | Path],
    options: DataOptions | None = None,
    *,
    labelled: bool,
    training: bool = False,
) -> Dataset:
    """Read windows for an existing model, with its channels, rate, units, window length and hop.

    If `labelled`, no window spans a change of label. Otherwise recordings are cut without regard to labels, and every
    row of a table is kept. `training` selects the train split, and expects classes that the model lacks.
    """
    return _read(paths, options or DataOptions(), model, ReadLog(), labelled=labelled, training=training)


def _read(
    paths: Iterable[str | Path],
    options: DataOptions,
    model: "Model | None",
    log: ReadLog,
    *,
    labelled: bool = True,
    training: bool = True,
    allow_one_class: bool = False,
    stop_at_doubts: bool = True,
) -> Dataset:
    def check_doubts() -> None:
        if log.doubts and stop_at_doubts:
            raise log.doubts[0]

    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    split = "train" if training else "test"
    sources = read_sources(paths, options, model, log, labelled=labelled, split=split, allow_one_class=allow_one_class)
    # An error code spoils a whole model, but only its own window's prediction.
    if training:
        log.doubts += log.error_codes.values()
    else:
        log.notes += map(str, log.error_codes.values())
    check_doubts()
    data = DatasetBuilder(sources, options, model, log).dataset()
    if not model and not options.channels:
        data = without_leaks(data, sources[0], log)
        check_doubts()
    if model and model.amplitude_quantiles is not None and not options.scale and not sources[0].audio:
        new_classes = training or len(model.classes) == 1
        if mismatch := unit_check.mismatch(model.amplitude_quantiles, data.windows, new_classes=new_classes):
            raise BitfleetError(f"{sources[0].path}: {mismatch.explain(data.channels, data.windows.shape[2])}")
    return replace(data, notes=tuple(summary(data, sources, log, new_model=not model)))
