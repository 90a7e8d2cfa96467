"""`Model.classify` and `Model.predict` beside onnxruntime at similar accuracy: python -m benchmarks.speed DATA_FOLDER

It trains four models and their peers, which takes about three minutes.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

import bitfleet
from benchmarks import peers
from benchmarks.accuracy import BUDGETS
from benchmarks.timing import best_seconds, print_table, seconds_per_row
from bitfleet._edge.arrays import Array, Floats
from bitfleet._edge.kernels import parallel

ACCURACY_TOLERANCE = 0.005  # a peer that is at most this far below bitfleet counts as equally accurate
BATCH, LARGE_BATCH, PEER_BATCHES = 8192, 1 << 20, (64, 256, 1024, 8192)


class SpeedComparison:
    """bitfleet and its peers on one data set. The peers classify standardised features, and return only labels."""

    def __init__(self, path: Path) -> None:
        bits, flash = BUDGETS[path.stem]
        self.name, self.model = path.stem, bitfleet.train(path, bits=bits, flash=flash)
        training, self.test = peers.parts(path)
        self.accuracy = np.mean(self.model.predict(self.test.windows) == self.test.labels)
        features = peers.float_features(training.windows)
        self.standardise = peers.standardiser(features)
        features, self.features = self.standardise(features), self.peer_features(self.test.windows)
        classes, labels = np.unique(training.labels, return_inverse=True)
        self.truth = np.searchsorted(classes, self.test.labels)
        self.mlp = self.smallest_accurate(
            (f"{units} units", peers.fit_mlp(features, labels, (units,))) for units in 2 ** np.arange(2, 9)
        )
        self.forest = self.smallest_accurate(
            (f"{trees} trees", RandomForestClassifier(trees, random_state=0, n_jobs=-1).fit(features, labels))
            for trees in (10, 30, 100)
        )

    def peer_features(self, windows: Floats) -> Floats:
        return self.standardise(peers.float_features(windows))

    def smallest_accurate(self, estimators: Iterable[tuple[str, Any]]) -> tuple[str, Callable[[Floats], Array]]:
        """The first of the estimators that is as accurate as bitfleet or, if none is, the most accurate."""
        tried = []
        for name, estimator in estimators:
            tried.append((estimator.score(self.features, self.truth), name, estimator))
            if tried[-1][0] >= self.accuracy - ACCURACY_TOLERANCE:
                break
        accuracy, name, estimator = max(tried, key=lambda result: result[0])
        return f"{name}, {accuracy:.1%}", peers.onnx_runner(estimator)

    def classify_rows(self) -> Iterator[list[str]]:
        codes, features = (_repeated(rows, BATCH) for rows in (self.model.encode(self.test.windows), self.features))
        our_batch, our_single = (
            seconds_per_row(self.model.classify, codes),
            seconds_per_row(self.model.classify, codes[:1]),
        )
        yield [
            self.name,
            f"bitfleet, {self.accuracy:.1%}",
            f"{1e9 * our_batch:,.0f} ns",
            "",
            f"{1e6 * our_single:.2f} µs",
            "",
        ]
        for kind, (name, run) in ("MLP", self.mlp), ("forest", self.forest):
            peer_batch, peer_single = _fastest(run, features), seconds_per_row(run, features[:1])
            times = (
                f"{1e9 * peer_batch:,.0f} ns",
                f"{peer_batch / our_batch:.1f}x",
                f"{1e6 * peer_single:.2f} µs",
                f"{peer_single / our_single:.1f}x",
            )
            yield ["", f"{kind}, {name}", *times]

    def predict_row(self) -> list[str]:
        def peer_predict(windows: Floats) -> Array:
            return self.mlp[1](self.peer_features(windows))

        line = [self.name]
        for windows in _repeated(self.test.windows, 2048), self.test.windows[:1]:
            ours, theirs = seconds_per_row(self.model.predict, windows), _fastest(peer_predict, windows)
            line += f"{1e6 * ours:.1f} µs", f"{theirs / ours:.1f}x"
        return line

    def all_cores_row(self) -> list[str]:
        windows = _repeated(self.test.windows, min(LARGE_BATCH, (1 << 25) // self.test.windows[0].size))
        jobs = (
            (self.model.classify, _repeated(self.model.encode(windows), 4 * LARGE_BATCH)),
            (self.model.predict, windows),
        )
        speedups = (
            seconds_per_row(call, rows) * len(rows) / best_seconds(call, rows, budget_s=2) for call, rows in jobs
        )
        return [self.name, *(f"{speedup:.2f}x" for speedup in speedups)]


def _repeated(rows: Array, count: int) -> Array:
    return rows[np.arange(count) % len(rows)]


def _fastest(call: Callable[[Array], object], rows: Array) -> float:
    """The seconds for each row, at the batch size that suits the peer best."""
    return min(seconds_per_row(call, rows[:size]) for size in {min(size, len(rows)) for size in PEER_BATCHES})


def main(folder: str) -> None:
    comparisons = {
        name: SpeedComparison(Path(folder, f"{name}.npz")) for name in ("hapt", "satellite", "letter", "cwru")
    }
    with threadpool_limits(1):
        lines = (line for name in ("hapt", "satellite", "letter") for line in comparisons[name].classify_rows())
        print_table(("Set", "Classifier", "A row of a batch", "bitfleet is", "One row", "bitfleet is"), lines)
        header = "Set", "`predict`, a window of a batch", "Against NumPy and onnxruntime", "One window", "Against them"
        print_table(header, (comparisons[name].predict_row() for name in ("hapt", "cwru")))
        header = "Set", f"`classify` on {parallel.THREADS} cores", f"`predict` on {parallel.THREADS} cores"
        print_table(header, map(SpeedComparison.all_cores_row, comparisons.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
