"""The default trainer beside MiniRocket on sets of signals, in accuracy, size and speed.

python -m benchmarks.signals DATA_FOLDER [--sets NAME...] [--seeds N]

docs/accuracy.md and docs/speed.md have the results. It takes about 15 minutes on two cores.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from aeon.transformations.collection.convolution_based import MiniRocket
from sklearn.linear_model import RidgeClassifierCV
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.accuracy import TrainingRun, accuracy_of, train
from benchmarks.timing import duration, print_table, seconds_per_row
from bitfleet._edge import blob
from bitfleet._edge.arrays import Array, Floats
from bitfleet._edge.cost.instructions import instructions

SMALL = {"bits": 64, "flash": "2k"}
BATCH = 256


class Rocket:
    """aeon's MiniRocket on standardised channels, and a ridge classifier that is folded into one float32 product."""

    def __init__(self, training: peers.Part) -> None:
        windows = training.windows
        self.mean, self.deviation = windows.mean(axis=(0, 1)), windows.std(axis=(0, 1))
        self.transform = MiniRocket(10_000 if len(windows) <= 2000 else 2520, random_state=0).fit(self.series(windows))
        features = self.transform.transform(self.series(windows))
        scaler = StandardScaler().fit(features)
        ridge = RidgeClassifierCV(np.logspace(-3, 3, 10)).fit(scaler.transform(features), training.labels)
        self.weights = np.ascontiguousarray((np.atleast_2d(ridge.coef_) / scaler.scale_).T, np.float32)
        self.bias, self.classes = ridge.intercept_ - scaler.mean_ @ self.weights, ridge.classes_

    @property
    def bytes(self) -> int:
        """A threshold and the weights of each feature, as float32."""
        return 4 * len(self.weights) + self.weights.nbytes

    def series(self, windows: Floats) -> Floats:
        return np.ascontiguousarray(((windows - self.mean) / self.deviation).transpose(0, 2, 1))

    def predict(self, windows: Floats) -> Array:
        scores = self.transform.transform(self.series(windows)) @ self.weights + self.bias
        return self.classes[scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)]


class Comparison(NamedTuple):
    name: str
    accuracies: list[float]
    """Of the default model, the small one and MiniRocket."""
    runs: list[TrainingRun]
    rocket_bytes: int
    seconds: list[float]
    """For a window of a batch and then for one window: bitfleet's, and MiniRocket's."""


def compare(path: Path, seeds: int) -> Comparison:
    training, test = peers.parts(path)
    default, small = ([train(path, seed=seed, **options) for seed in range(seeds)] for options in ({}, SMALL))
    rocket, model = Rocket(training), blob.unpack(default[0].image)
    accuracies = [np.mean([accuracy_of(run, test) for run in runs]) for runs in (default, small)]
    accuracies.append(np.mean(rocket.predict(test.windows) == test.labels))
    batch = test.windows[np.arange(BATCH) % len(test.windows)]
    with threadpool_limits(1):
        seconds = [
            seconds_per_row(call, rows) for rows in (batch, batch[:1]) for call in (model.predict, rocket.predict)
        ]
    return Comparison(path.stem, accuracies, default + small, rocket.bytes, seconds)


def accuracy_row(comparison: Comparison) -> list[object]:
    runs = comparison.runs[: len(comparison.runs) // 2]
    models = [blob.unpack(run.image) for run in runs]
    default, small, rocket = (f"{100 * accuracy:.1f}" for accuracy in comparison.accuracies)
    sizes = max(model.code_bytes for model in models), f"{max(len(run.image) for run in runs):,}"
    count = f"{max(map(instructions, models)) / 1000:,.0f}k"
    return [comparison.name, default, *sizes, count, small, rocket, f"{comparison.rocket_bytes / 1000:,.0f} kB"]


def speed_row(comparison: Comparison) -> list[object]:
    batch, rocket_batch, single, rocket_single = comparison.seconds
    speeds = duration(batch), f"{rocket_batch / batch:.0f}x", duration(single), f"{rocket_single / single:.0f}x"
    slowest, largest = (max(getattr(run, name) for run in comparison.runs) for name in ("seconds", "peak_mb"))
    return [comparison.name, *speeds, f"{slowest:.0f} s", f"{largest:,.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder of data sets, with more of them in signals/")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, comparisons = parser.parse_args(), []
    paths = sorted(arguments.folder.glob("signals/*.npz"))
    paths += [arguments.folder / f"{name}.npz" for name in ("watch_demo", "hapt", "cwru")]
    numba.set_num_threads(1)

    def rows():
        for path in paths:
            if not arguments.sets or path.stem in arguments.sets:
                comparisons.append(compare(path, arguments.seeds))
                yield accuracy_row(comparisons[-1])
        default, small, rocket = (f"{100 * mean:.1f}" for mean in np.mean([c.accuracies for c in comparisons], axis=0))
        yield ["Mean", default, "", "", "", small, rocket, ""]

    sizes = "Bytes on air", "Bytes of flash", "Instructions"
    print_table(("Set", "No options", *sizes, "64 bits, 2 KiB", "MiniRocket", "Its size"), rows())
    speeds = "A window of a batch", "bitfleet is", "One window", "bitfleet is"
    print_table(("Set", *speeds, "Training", "Memory"), map(speed_row, comparisons))


if __name__ == "__main__":
    main()
