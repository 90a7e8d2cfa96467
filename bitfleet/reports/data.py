"""The report of `bitfleet data --report`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet.reports.page import COLOURS, Page, axis_label
from bitfleet.text.phrases import counted

_MAX_CLASSES = 30
_MAX_CHANNELS = 12
_EXAMPLES = 3
_AXES_PER_ROW = 3  # a sensor's three axes share their units, and so a plot


def write_data_report(path: str | Path, dataset: Dataset, notes: Sequence[str], problems: Sequence[str]) -> None:
    """Write one HTML page on how the files were read, with plots of each class."""
    n_windows, window, n_channels = dataset.windows.shape
    labels = np.full(n_windows, "no label") if dataset.labels is None else dataset.labels
    rows: dict[str, Ints] = {str(name): np.flatnonzero(labels == name) for name in np.unique(labels)}
    page = Page("Data report", "How the files would be read for training")
    rate = [("sample rate", f"{dataset.rate_hz:g} Hz")] if dataset.rate_hz else []
    classes = 0 if dataset.labels is None else len(rows)
    page.tiles(
        [
            ("windows", f"{n_windows:,}"),
            ("classes", classes),
            ("channels", n_channels),
            ("samples per window", window),
            *rate,
        ]
    )
    if problems:
        page.heading("Training would stop")
        page.bullets(problems)
    page.heading("How the files were read")
    page.bullets(notes)
    page.heading("Classes")
    page.table(
        ["Class", "Windows", "Share", dataset.group_unit.capitalize()],
        (
            [name, f"{len(own):,}", f"{len(own) / n_windows:.1%}", _count_groups(dataset, own)]
            for name, own in rows.items()
        ),
    )
    names = [*dataset.channels] or [f"channel {index + 1}" for index in range(n_channels)]
    shown = dict(list(rows.items())[:_MAX_CLASSES])
    page.heading("Signals" if window > 1 else "Columns")
    if len(shown) < len(rows) or n_channels > _MAX_CHANNELS:
        page.text(
            f"Only the first {counted(len(shown), 'class')} and {counted(min(n_channels, _MAX_CHANNELS), 'channel')} "
            "are plotted; --channels and --relabel choose others."
        )
    (_signals if window > 1 else _columns)(page, dataset, shown, names[:_MAX_CHANNELS])
    page.write(path)


def _count_groups(dataset: Dataset, rows: Ints) -> str:
    return "not named" if dataset.groups is None else f"{len(np.unique(dataset.groups[rows])):,}"


def _signals(page: Page, dataset: Dataset, classes: dict[str, Ints], names: Sequence[str]) -> None:
    page.text("Each row of plots has the same scale in every class, so the classes can be compared.")
    examples = {
        name: rows[np.unique(np.linspace(0, len(rows) - 1, _EXAMPLES).round().astype(int))]
        for name, rows in classes.items()
    }
    sensors = [range(first, min(first + _AXES_PER_ROW, len(names))) for first in range(0, len(names), _AXES_PER_ROW)]
    plotted = dataset.windows[np.concatenate(list(examples.values()))]
    times = np.arange(dataset.windows.shape[1]) / (dataset.rate_hz or 1)
    for name, rows in examples.items():
        page.subheading(name)
        caption = f"From the start, middle and end of {counted(len(classes[name]), 'window')} of {name}."
        with page.plots(caption, (8.4, 0.6 + 1.35 * len(sensors)), len(sensors), len(rows)) as grid:
            for line, channels in zip(grid, sensors, strict=True):
                for axes, row in zip(line, rows, strict=True):
                    axes.plot(times, dataset.windows[row][:, channels], linewidth=1)
                    axes.set_ylim(*_limits(plotted[..., channels]))
                    axes.label_outer()
                legend = [axis_label(names[channel]) for channel in channels]
                line[-1].legend(line[-1].lines, legend, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1)
            for top, bottom, row in zip(grid[0], grid[-1], rows, strict=True):
                top.set_title(_origin(dataset, row), size=9)
                bottom.set_xlabel("seconds" if dataset.rate_hz else "samples")


def _limits(values: Floats) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    margin = 0.05 * (high - low) or 1
    return low - margin, high + margin


def _origin(dataset: Dataset, row: int) -> str:
    place = f"window {row + 1:,}" if dataset.first_rows is None else f"row {dataset.first_rows[row]:,}"
    return place if dataset.files is None else f"{axis_label(Path(dataset.files[row]).name)}\n{place}"


def _columns(page: Page, dataset: Dataset, classes: dict[str, Ints], names: Sequence[str]) -> None:
    caption = "Each column's values by class: the median, the quartiles and the whole range."
    width = min(len(names), 3)
    height = -(-len(names) // width)
    with page.plots(caption, (8.4, height * (0.8 + 0.22 * len(classes))), height, width) as grid:
        cells = [axes for line in grid for axes in line]
        for channel, (axes, name) in enumerate(zip(cells, names, strict=False)):
            _ranges(axes, [dataset.windows[rows, 0, channel] for rows in classes.values()])
            axes.set_yticks(range(len(classes)), [axis_label(label) * (channel % width == 0) for label in classes])
            axes.set_title(axis_label(name), size=9)
        for axes in cells[len(names) :]:
            axes.set_axis_off()


def _ranges(axes: Axes, by_class: Sequence[Floats]) -> None:
    least, lower, median, upper, most = np.array(
        [np.quantile(values, [0, 0.25, 0.5, 0.75, 1]) for values in by_class]
    ).T
    places = np.arange(len(by_class))
    axes.hlines(places, least, most, linewidth=1, color=COLOURS[0])
    axes.hlines(places, lower, upper, linewidth=6, color=COLOURS[0])
    axes.plot(median, places, "|", color=COLOURS[1], markersize=10, markeredgewidth=2)
    axes.set_ylim(len(by_class) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.grid(False, axis="y")
