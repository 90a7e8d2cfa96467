"""How many devices with a broken sensor, and how many healthy ones, are flagged. docs/teaching.md has the results.

A device is 20 consecutive test windows of one class and one person or machine. It takes about six core-minutes.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.teaching import FloatPeer, data_paths, trained
from benchmarks.timing import print_table
from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Model
from bitfleet._edge.learn.encoder.simulated_faults import axis_swaps
from bitfleet.data import read_for, read_training

SETS = "watch_demo", "hapt", "cwru", "fan", "wisdm_watch", "myo"
DEVICE_WINDOWS = 20
WRONG_SCALE = 9.8
HARMFUL_LOSS = 0.2  # of accuracy, for a swap of axes to count

Judge = Callable[[Floats], WindowScores]
"""Gives what a gateway would know of each window."""


def flagged_share(model: Model, scores: WindowScores) -> float:
    """The share of devices to which the gateway's default smoothing gives the state `unknown` at some time."""
    smoother, signal = Smoother(model, Smoothing()), model.encoder.signal
    times = np.arange(DEVICE_WINDOWS) * signal.hop / (signal.rate_hz or 1)
    by_device = np.arange(len(scores.indices)).reshape(-1, DEVICE_WINDOWS)
    return float(np.mean([len(model.classes) in smoother.replay(scores.take(rows), times) for rows in by_device]))


def devices(test: Dataset) -> Ints:
    """The rows of each device, shaped (devices, DEVICE_WINDOWS). Those of a short run are repeated to fill one."""
    groups = np.zeros(len(test), np.int64) if test.groups is None else test.groups
    runs = [
        np.flatnonzero((test.labels == label) & (groups == group))
        for label in np.unique(test.labels)
        for group in np.unique(groups)
    ]
    starts = [(run, at) for run in runs if len(run) >= 5 for at in range(0, max(len(run) - DEVICE_WINDOWS, 0) + 1, 10)]
    return np.array([np.resize(run[at : at + DEVICE_WINDOWS], DEVICE_WINDOWS) for run, at in starts])


def faults(train: Dataset, test: Dataset, rows: Ints) -> Iterator[tuple[str, Floats]]:
    """Each fault, and the windows of these devices with it. A fault of one axis is on another for each device."""
    windows, rng = test.windows[rows].astype(np.float64), np.random.default_rng(0)
    one_axis = (np.arange(len(rows))[:, None] % windows.shape[3] == np.arange(windows.shape[3]))[:, None, None]
    mean, std, peak = (
        train.windows.mean(axis=(0, 1)),
        train.windows.std(axis=(0, 1)),
        abs(train.windows).max(axis=(0, 1)),
    )
    yield "Zeros", 0 * windows
    yield "Stuck", windows[:, :1, :1] + 0 * windows
    yield "Dead axis", np.where(one_axis, 0, windows)
    yield "Rail", np.where(one_axis, peak, windows)
    yield "Too large", windows * WRONG_SCALE
    yield "Too small", windows / WRONG_SCALE
    yield "Noise", rng.normal(mean, std, windows.shape)


def harmful_swaps(model: Model, test: Dataset) -> Iterator[Ints]:
    """The orders of channels that swap two axes, on every sensor or on one, and cost much accuracy."""
    accuracy = np.mean(model.predict(test.windows) == test.labels)
    for order in axis_swaps(model.encoder.signal):
        if accuracy - np.mean(model.predict(test.windows[..., order]) == test.labels) > HARMFUL_LOSS:
            yield order


def flagged_shares(model: Model, judge: Judge, train: Dataset, test: Dataset, swaps: list[Ints]) -> dict[str, float]:
    """For each fault, and for none, the share of devices that are flagged."""
    rows = devices(test)

    def share(windows: Floats) -> float:
        return flagged_share(model, judge(windows.reshape(-1, *windows.shape[2:])))

    shares = {name: share(windows) for name, windows in faults(train, test, rows)}
    swapped = [share(test.windows[rows][..., order]) for order in swaps]
    return shares | {"Swapped": float(np.mean(swapped)) if swaps else np.nan, "Healthy": share(test.windows[rows])}


def by_codes(model: Model) -> Judge:
    return lambda windows: WindowScores.of_codes(model, model.encode(windows))


def by_device(model: Model) -> Judge:
    """What a device that sends only labels can report."""

    def judge(windows: Floats) -> WindowScores:
        codes = model.encode(windows)
        return WindowScores.of_labels(model.classify(codes), len(model.classes), model.faults(codes))

    return judge


def by_peer(model: Model, peer: FloatPeer) -> Judge:
    return lambda windows: by_codes(model)(windows)._replace(novelty=peer.novelty(windows), faults=None)


def results(path: Path, cache: Path | None) -> Iterator[tuple[str, dict[str, float]]]:
    train = read_training([path])
    default, small = trained(train, cache, path.stem), trained(train, cache, f"{path.stem}-2k", bits=32, flash="2k")
    test, peer = read_for(default, [path], labelled=True), FloatPeer(default, train)
    swaps, small_swaps = (list(harmful_swaps(model, test)) for model in (default, small))
    yield "default", flagged_shares(default, by_codes(default), train, test, swaps)
    yield "its check alone", flagged_shares(default, by_device(default), train, test, swaps)
    yield "32 bits, 2 KiB", flagged_shares(small, by_codes(small), train, test, small_swaps)
    yield "its check alone", flagged_shares(small, by_device(small), train, test, small_swaps)
    yield "float features", flagged_shares(default, by_peer(default, peer), train, test, swaps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of the data sets")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the trained models")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "most windows are beyond")
    rows = [(path.stem, *row) for path in data_paths(arguments.data, SETS) for row in results(path, arguments.cache)]
    print_table(
        ["Set", "Model", *rows[0][2]],
        (
            [name, model, *(f"{100 * share:.1f}".replace("nan", "") for share in shares.values())]
            for name, model, shares in rows
        ),
    )


if __name__ == "__main__":
    main()
