"""Accuracy under a budget, beside full-precision and embedded peers. docs/accuracy.md has the results.

python -m benchmarks.accuracy DATA_FOLDER [--sets NAME...] [--seeds N]

It takes about 12 minutes on two cores.
"""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import cached_property
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import bitfleet
from benchmarks import peers
from benchmarks.cortex import forest_flash_bytes
from benchmarks.timing import peak_mb, print_table
from bitfleet._edge import blob
from bitfleet._edge.arrays import Array, Floats
from bitfleet._edge.evaluation.metrics import Scores, score
from bitfleet._edge.inference.model import Model
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.options import size_in_bytes

BUDGETS = {  # (--bits, --flash)
    "watch_demo": (32, "4k"),
    "hapt": (32, "2k"),
    "cwru": (16, "2k"),
    "satellite": (64, "4k"),
    "shuttle": (16, "1k"),
    "pendigits": (64, "4k"),
    "letter": (128, "32k"),
    "usps": (64, "12k"),
    "mnist": (128, "16k"),
}
NODE_BYTES = 6  # the approximate size of a node of an emlearn forest, for aiming at a size before compiling


class TrainingRun(NamedTuple):
    image: bytes
    seconds: float
    """Of CPU time, summed over the cores."""
    peak_mb: float


class Point(NamedTuple):
    accuracy: float
    bytes: int

    def __str__(self) -> str:
        return f"{100 * self.accuracy:.2f} ({self.bytes:,})"


def _train(path: Path, options: dict[str, object]) -> TrainingRun:
    start = time.process_time()
    image = blob.image(bitfleet.train(path, **options))
    return TrainingRun(image, time.process_time() - start, peak_mb())


def train(path: Path, **options: object) -> TrainingRun:
    """Train in a new process, so that its peak memory is that of this training alone."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_train, path, options).result()


def accuracy_of(run: TrainingRun, test: peers.Part) -> float:
    return float(np.mean(blob.unpack(run.image).predict(test.windows) == test.labels))


class AccuracyComparison:
    """bitfleet and its peers on one data set.

    The peers get a table's columns, or the features that bitfleet selected. Their sizes omit scales and names.
    """

    def __init__(self, path: Path, seeds: int) -> None:
        bits, flash = BUDGETS[path.stem]
        self.path, self.flash_bytes, (self.training, self.test) = path, size_in_bytes(flash), peers.parts(path)
        self.runs = [train(path, bits=bits, flash=flash, seed=seed) for seed in range(seeds)]
        self.models = [blob.unpack(run.image) for run in self.runs]

    def scores(self, model: Model) -> Scores:
        predicted, confidences = model.decide(model.encode(self.test.windows))
        return score(self.test.labels, predicted, model.classes, confidences)

    def accuracy(self, predicted: Array) -> float:
        return float(np.mean(predicted == self.test.labels))

    @cached_property
    def features(self) -> tuple[Floats, Floats]:
        encoder = self.models[0].encoder
        training, test = (
            part.windows[:, 0] if encoder.signal.window == 1 else encoder.features(encoder.quantise(part.windows)[0])
            for part in (self.training, self.test)
        )
        scaled = peers.standardiser(training)
        return scaled(training), scaled(test)

    @cached_property
    def svm(self) -> float:
        """The accuracy of an RBF SVM, whose gamma is chosen on the last fifth of each class's training rows.

        More than 256 features are first reduced to 64 by PCA.
        """
        (training, test), labels = self.features, self.training.labels
        if training.shape[1] > 256:
            training, test = map(PCA(64, random_state=0).fit(training).transform, (training, test))
        held_out = np.concatenate(
            [np.array_split(np.flatnonzero(labels == label), 5)[-1] for label in np.unique(labels)]
        )
        fitted = np.setdiff1d(np.arange(len(labels)), held_out)[:: 1 + len(labels) // 10_000]
        svms = [SVC(C=10, gamma=factor / training.var(axis=0).sum()) for factor in (0.3, 1, 3, 10)]
        accuracies = parallel_map(
            lambda svm: svm.fit(training[fitted], labels[fitted]).score(training[held_out], labels[held_out]), svms
        )
        return self.accuracy(svms[int(np.argmax(accuracies))].fit(training, labels).predict(test))

    def mlp(self, flash_bytes: int, weight_bytes: int) -> Point:
        """An MLP with the widest hidden layer that fits. One-byte weights are quantised with a scale for each unit."""
        (training, test), n_classes = self.features, len(self.models[0].classes)
        unit_bytes = (training.shape[1] + n_classes) * weight_bytes + (4 if weight_bytes == 4 else 8)
        units = max((flash_bytes - 8 * n_classes) // unit_bytes, 1)
        network = peers.fit_mlp(training, self.training.labels, (units,))
        network = network if weight_bytes == 4 else _quantised_to_int8(network)
        return Point(self.accuracy(network.predict(test)), units * unit_bytes + 8 * n_classes)

    def forest(self, flash_bytes: int) -> Point:
        """An emlearn forest: int16 inputs and a majority vote. The number of trees is chosen on the training rows."""
        training, test = (np.clip(256 * part, -32767, 32767).astype(np.int16) for part in self.features)
        classes, labels = np.unique(self.training.labels, return_inverse=True)

        def grown(trees: int) -> RandomForestClassifier:
            leaves = max(flash_bytes // (2 * NODE_BYTES * trees), 2)
            max_features = int(np.clip(training.shape[1] // 2, 1, 64))
            return RandomForestClassifier(trees, max_features=max_features, max_leaf_nodes=leaves, random_state=0).fit(
                training, labels
            )

        def majority(forest: RandomForestClassifier, rows: Array) -> Array:
            return sum(np.eye(len(classes))[tree.predict(rows).astype(int)] for tree in forest.estimators_).argmax(1)

        best = max(parallel_map(grown, (3, 7, 15)), key=lambda forest: np.mean(majority(forest, training) == labels))
        return Point(self.accuracy(classes[majority(best, test)]), forest_flash_bytes(best))

    def logistic(self) -> float:
        """The accuracy of logistic regression on the bits of bitfleet's encoder."""
        model = self.models[0]
        training, test = (np.unpackbits(model.encode(part.windows), axis=1) for part in (self.training, self.test))
        return self.accuracy(LogisticRegression(max_iter=1000).fit(training, self.training.labels).predict(test))

    def bitfleet_row(self) -> list[object]:
        scores = list(map(self.scores, self.models))
        accuracies = [100 * run_scores.accuracy for run_scores in scores]

        def mean(name: str) -> float:
            return float(np.mean([getattr(run_scores, name) for run_scores in scores]))

        return [
            self.path.stem,
            max(model.bits for model in self.models),
            f"{max(len(run.image) for run in self.runs):,}",
            f"{np.mean(accuracies):.2f} ({min(accuracies):.2f} to {max(accuracies):.2f})",
            f"{100 * mean('balanced_accuracy'):.1f}",
            f"{100 * mean('worst_recall'):.1f}",
            f"{mean('calibration_error'):.3f}",
            f"{max(run.seconds for run in self.runs):.0f} s",
            f"{max(run.peak_mb for run in self.runs):,.0f} MB",
        ]

    def peers_row(self) -> list[object]:
        size = self.flash_bytes
        networks = self.mlp(size, 1), self.mlp(2 * size, 1), self.mlp(4 * size, 4)
        return [
            self.path.stem,
            f"{100 * self.svm:.2f}",
            *networks,
            self.forest(4 * size),
            f"{100 * self.logistic():.2f}",
        ]


def _quantised_to_int8(network: MLPClassifier) -> MLPClassifier:
    rounded = deepcopy(network)
    for weights in rounded.coefs_:
        step = np.abs(weights).max(axis=0) / 127 + 1e-12
        weights[:] = np.rint(weights / step) * step
    return rounded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder that holds an .npz file for each data set")
    parser.add_argument("--sets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments, comparisons = parser.parse_args(), []

    def bitfleet_rows() -> Iterator[list[object]]:
        for name in arguments.sets:
            comparisons.append(AccuracyComparison(arguments.folder / f"{name}.npz", arguments.seeds))
            yield comparisons[-1].bitfleet_row()

    quality = "Accuracy (range)", "Balanced", "Worst class", "Calibration error"
    print_table(("Set", "Bits", "Flash bytes", *quality, "Training", "Memory"), bitfleet_rows())
    networks = "int8 MLP, same flash", "int8 MLP, 2x", "float32 MLP, 4x"
    print_table(
        ("Set", "RBF SVM", *networks, "emlearn forest", "Logistic on our bits"),
        map(AccuracyComparison.peers_row, comparisons),
    )


if __name__ == "__main__":
    main()
