"""The training report's section on what each sensor adds, since one sensor can take most of a battery."""

from dataclasses import replace

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.sensors import sensor_groups
from bitfleet._edge.learn.training import Training, fit
from bitfleet.reports.page import Page
from bitfleet.text.phrases import listed

_MAX_SENSORS = 6


def sensors_section(page: Page, training: Training, dataset: Dataset) -> None:
    """Train again without each sensor. Nothing is shown unless the data has a few sensors, and can be validated."""
    _, window, n_channels = dataset.windows.shape
    groups = sensor_groups(dataset.channels, n_channels)
    if window == 1 or training.scores is None or not 2 <= len(groups) <= _MAX_SENSORS:
        return
    page.heading("Without each sensor")
    if training.kept_encoder:
        page.text("Not measured: leaving a sensor out needs a new encoder. Train again without --encoder.")
        return
    page.text(
        "A gyroscope can take more of a battery than everything else. Each row is a model that was trained with the "
        "same options, but without those channels. It is compared with the full model on the windows that both held "
        "out. To leave a sensor out, name the other channels with --channels."
    )
    names, rows = dataset.channels or tuple(f"channel {number + 1}" for number in range(n_channels)), []
    for group in groups:
        left_out = listed([names[channel] for channel in group], 6)
        others = [channel for channel in range(n_channels) if channel not in group]
        channels = tuple(names[channel] for channel in others) if dataset.channels else ()
        fewer = replace(dataset, windows=dataset.windows[..., others], channels=channels)
        try:
            without = fit(fewer, training.task.options)
        except BitfleetError as error:  # each of fewer channels gets more features, which may not fit the budget
            page.text(f"Not measured without {left_out}: {error}.")
            continue
        # A slow model is validated on one fold and a quick one on all, and one subject can be far easier than another.
        if len(shared := np.intersect1d(without.held_out, training.held_out)):
            accuracy, full = _accuracy(without, shared), _accuracy(training, shared)
            rows.append([left_out, f"{accuracy:.1%}", f"{full:.1%}", f"{100 * (accuracy - full):+.1f} points"])
    page.table(["Left out", "Accuracy", "With every channel", "Change"], rows)


def _accuracy(training: Training, rows: Ints) -> float:
    """The cross-validated accuracy on these rows, which are sorted and were all held out."""
    return float(np.mean(training.predicted[np.isin(training.held_out, rows)] == training.task.labels[rows]))
