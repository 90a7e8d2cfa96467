"""`bitfleet.read_data`: how files would be read for training, without training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from bitfleet._edge.arrays import Array, Floats
from bitfleet._edge.learn import validation
from bitfleet.arguments import Paths, check_output_files, paths_from
from bitfleet.data import DataOptions, read_as_found
from bitfleet.options.data import DataKeywords
from bitfleet.options.keywords import takes_options
from bitfleet.text.held_out import caveat


@dataclass(frozen=True, eq=False)
class Data:
    """The windows that `train` would learn from, and how they were read."""

    windows: Floats
    """Shaped (windows, samples, channels). A table's row is a window of one sample."""
    labels: Array | None
    groups: Array | None
    channels: tuple[str, ...]
    """Empty if they have no names."""
    rate_hz: float
    """0 if it is not known."""
    hop: int
    rows: int
    files: int
    held_out: str | None
    """What validation would hold out. None with fewer than two classes."""
    notes: tuple[str, ...]
    problems: tuple[str, ...]
    """What `train` would stop at, each with the option that settles it."""

    @property
    def classes(self) -> dict[str, int]:
        """The number of windows of each class."""
        names, counts = np.unique(() if self.labels is None else self.labels, return_counts=True)
        return dict(zip(map(str, names), counts.tolist(), strict=True))


@takes_options
def read_data(data: Paths, *, report: str | Path | None = None, **options: Unpack[DataKeywords]) -> Data:
    """Read files as `train` would, as `bitfleet data` does. `report` names an HTML file that plots each class."""
    paths, data_options = paths_from(data), DataOptions.of(options)
    check_output_files({"report": report}, [*paths, data_options.labels])
    dataset, log = read_as_found(paths, data_options)
    notes, unit, problems = dataset.notes, None, tuple(map(str, log.doubts))
    classes, labels = np.unique(() if dataset.labels is None else dataset.labels, return_inverse=True)
    if len(classes) > 1:
        unit = validation.split(dataset, labels, 0).unit
        notes = (*notes, f"Validation would hold out {unit}. {caveat(unit)}")
    if report is not None:
        from bitfleet.reports.data import write_data_report

        write_data_report(report, dataset, notes, problems)
    return Data(
        dataset.windows,
        dataset.labels,
        dataset.groups,
        dataset.channels,
        dataset.rate_hz,
        dataset.hop or dataset.windows.shape[1],
        log.rows,
        log.files,
        unit,
        notes,
        problems,
    )
