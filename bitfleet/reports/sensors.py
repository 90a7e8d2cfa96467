"""The training report's section on what each sensor adds, since one sensor can take most of a battery."""

from dataclasses import replace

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
    names, rows = dataset.channels or tuple(f"channel {number + 1}" for number in range(n_channels)), []
    for group in groups:
        others = [channel for channel in range(n_channels) if channel not in group]
        channels = tuple(names[channel] for channel in others) if dataset.channels else ()
        without = fit(replace(dataset, windows=dataset.windows[..., others], channels=channels), training.task.options)
        if without.scores is not None:
            accuracy = without.scores.accuracy
            change = f"{100 * (accuracy - training.scores.accuracy):+.1f} points"
            rows.append([listed([names[channel] for channel in group], 6), f"{accuracy:.1%}", change])
    page.heading("Without each sensor")
    page.text(
        "A gyroscope can take more of a battery than everything else. Each row is a model that was trained and "
        "validated with the same options, but without those channels. With them all, the accuracy is "
        f"{training.scores.accuracy:.1%}. To leave a sensor out, name the other channels with --channels."
    )
    page.table(["Left out", "Accuracy", "Change"], rows)
