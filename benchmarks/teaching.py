"""Teaching and novelty, with each class left out of the default model in turn. docs/teaching.md has the results.

It trains a model for each class of each set: about 15 core-minutes with all the sets.
"""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

import bitfleet
from benchmarks.timing import print_table
from bitfleet._edge.arrays import Array, Flags, Floats
from bitfleet._edge.choices import DEFAULT_FALSE_ALARMS
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Label, Model
from bitfleet._edge.learn import class_balance, validation
from bitfleet.data import read_for, read_training
from bitfleet.demo import RECORDINGS

SETS = "watch_demo", "hapt", "cwru", "wisdm_watch", "myo"
WINDOWS = 50  # taught in each round
REPEATS = 3
PEER_WINDOWS = 2000  # of the old classes, for the peer that is taught


def data_paths(folder: Path | None, names: Iterable[str]) -> list[Path]:
    """The files of these sets. With no folder there is only watch_demo."""
    if folder is None:
        return [RECORDINGS] * ("watch_demo" in names)
    return [next(folder.rglob(f"{name}.npz")) for name in names]


def trained(data: Dataset, cache: Path | None, name: str, **options: Any) -> Model:
    path = cache and cache / f"{name}.bfm"
    if path and path.exists():
        return bitfleet.load(path)
    return bitfleet.train(data.windows, path, labels=data.labels, groups=data.groups, **options)


class FloatPeer:
    """The same jobs on a model's features, before they become a code. It leaves out those of filters."""

    def __init__(self, model: Model, data: Dataset) -> None:
        self.encoder, self.labels = model.encoder, np.unique(data.labels, return_inverse=True)[1]
        self.rows, split = self.features(data.windows), validation.split(data, self.labels, 0)
        held_out = [self._distances(self.rows[split.held_out(i)], split.training(i)) for i in range(len(split))]
        self.threshold = np.quantile(np.concatenate(held_out), 1 - DEFAULT_FALSE_ALARMS)

    def features(self, windows: Floats) -> Floats:
        features = self.encoder.features(self.encoder.signal.quantise(windows)[0])
        return features[:, : self.encoder.n_features_before_filters].astype(np.float64)

    def novelty(self, windows: Floats) -> Floats:
        """The Mahalanobis distance to the nearest class, divided by a cross-validated threshold."""
        return self._distances(self.features(windows), self.labels >= 0) / self.threshold

    def _distances(self, queries: Floats, known: Flags) -> Floats:
        rows, labels = self.rows[known], self.labels[known]
        means = class_balance.class_means(rows, labels)
        whitening = np.linalg.cholesky(LedoitWolf(store_precision=True).fit(rows - means[labels]).precision_)
        whitened = queries @ whitening
        return np.sqrt(np.min([((whitened - mean) ** 2).sum(axis=1) for mean in means @ whitening], axis=0))


class ClassTrial(NamedTuple):
    """A model that was trained on the `known` windows, which are either all but those of `label`, or just those."""

    label: Label
    model: Model
    known: Dataset
    train: Dataset
    test: Dataset


def trials(path: Path, cache: Path | None) -> Iterator[ClassTrial]:
    train, test = read_training([path]), None
    for label in train.classes:
        known = train.take(train.labels != label)
        model = trained(known, cache, f"{path.stem}-without-{label}")
        test = test or read_for(model, [path], labelled=True)
        yield ClassTrial(label, model, known, train, test)


def teaching(trial: ClassTrial) -> list[float]:
    """The old classes' accuracy, followed by three pairs: the taught class's recall, and the old classes' loss.

    The pairs are for teaching from random windows, from consecutive ones, and for an SVM on the random ones' features.
    """
    label, model, known, train, test = trial
    class_windows, rng = train.windows[train.labels == label], np.random.default_rng(0)
    class_codes, test_codes, new = model.encode(class_windows), model.encode(test.windows), test.labels == label
    before = np.mean(model.labels(model.classify(test_codes[~new])) == test.labels[~new])

    def outcome(rows: Array) -> tuple[float, float]:
        taught = bitfleet.teach(model, class_codes[rows], labels=np.full(len(rows), label)).model
        correct = taught.labels(taught.classify(test_codes)) == test.labels
        return correct[new].mean(), before - correct[~new].mean()

    peer = FloatPeer(model, known)
    old, test_rows = class_balance.balanced_sample(peer.labels, PEER_WINDOWS, 0), peer.features(test.windows)

    def peer_correct(rows: Array) -> Flags:
        inputs = np.vstack([peer.rows[old], peer.features(class_windows[rows])]) if len(rows) else peer.rows[old]
        svm = SVC(class_weight="balanced").fit(inputs, np.r_[known.labels[old], np.full(len(rows), label)])
        return svm.predict(test_rows) == test.labels

    random_rows = [np.sort(rng.permutation(len(class_codes))[:WINDOWS]) for _ in range(REPEATS)]
    runs = [
        np.arange(len(class_codes))[at : at + WINDOWS]
        for at in rng.integers(max(len(class_codes) - WINDOWS, 1), size=REPEATS)
    ]
    peer_before, peer_after = peer_correct(np.arange(0)), np.mean(list(map(peer_correct, random_rows)), axis=0)
    pairs = [np.mean(list(map(outcome, each)), axis=0) for each in (random_rows, runs)]
    return [before, *pairs[0], *pairs[1], peer_after[new].mean(), np.mean((peer_before - peer_after)[~new])]


def novelty(model: Model, known: Dataset, windows: Floats, new: Flags) -> list[float]:
    """The AUROC, the share of new windows over 1 and that of the others: for the model, and then for its peer."""
    scores = model.novelty(model.encode(windows)), FloatPeer(model, known).novelty(windows)
    return [x for each in scores for x in (roc_auc_score(new, each), np.mean(each[new] > 1), np.mean(each[~new] > 1))]


def novelty_row(name: str, figures: Iterable[float]) -> list[str]:
    return [name, *(f"{figure:.1%}" if i % 3 else f"{figure:.3f}" for i, figure in enumerate(figures))]


def left_out_row(name: str, set_trials: list[ClassTrial]) -> list[str]:
    figures = [novelty(model, known, test.windows, test.labels == label) for label, model, known, _, test in set_trials]
    return novelty_row(name, np.mean(figures, axis=0))


def teaching_row(name: str, set_trials: list[ClassTrial]) -> list[str]:
    figures = 100 * np.array(list(map(teaching, set_trials)))
    before, recall, *others = figures.mean(axis=0)
    bits = "/".join(map(str, sorted({trial.model.bits for trial in set_trials})))
    return [name, bits, *(f"{figure:.1f}" for figure in (recall, figures[:, 1].min(), before, *others))]


def healthy_trial(path: Path, cache: Path | None, is_healthy: Any) -> ClassTrial:
    """A model of one class, which is all the windows with a healthy label."""
    train = read_training([path])
    known = train.take(is_healthy(train.labels))
    known = Dataset(known.windows, np.full(len(known), "healthy"), known.groups)
    model = trained(known, cache, f"{path.stem}-healthy")
    return ClassTrial("healthy", model, known, train, read_for(model, [path], labelled=True))


def one_fault_rows(trial: ClassTrial, healthy: Label) -> Iterator[list[str]]:
    """Teach each fault alone. Then how much of it is recognised, and how much of the other faults stays unknown?"""
    _, model, _, train, test = trial
    for label in (label for label in train.classes if label != healthy):
        windows = np.random.default_rng(0).permutation(train.windows[train.labels == label])[:WINDOWS]
        taught = bitfleet.teach(model, model.encode(windows), labels=np.full(len(windows), label)).model
        predicted, others = (
            taught.predict(test.windows),
            [each for each in test.classes if each not in (label, healthy)],
        )
        unknown = [np.mean(predicted[test.labels == other] == taught.unfamiliar_label) for other in others]
        shares = np.mean(predicted[test.labels == label] == label), np.mean(unknown), min(unknown)
        yield [str(label), *(f"{share:.1%}" for share in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of the data sets")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the trained models")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "most windows are beyond")  # a class that was left out may saturate
    sets = {path.stem: list(trials(path, arguments.cache)) for path in data_paths(arguments.data, SETS)}
    columns = "Bits", "Recall, %", "Worst class", "Old classes, %", "Their loss", "One stretch: recall", "Loss"
    print_table(["Taught", *columns, "SVM: recall", "Loss"], (teaching_row(*item) for item in sets.items()))
    rates = ["AUROC", "Noticed", "False alarms", "Mahalanobis: AUROC", "Noticed", "False alarms"]
    print_table(["Left out", *rates], (left_out_row(*item) for item in sets.items()))
    if arguments.data is None:
        return
    rules = {
        "fan": lambda labels: ~np.char.endswith(labels.astype(str), "unbalanced"),
        "cwru": lambda labels: labels == "normal",
    }
    healthy = {
        path.stem: healthy_trial(path, arguments.cache, rules[path.stem]) for path in data_paths(arguments.data, rules)
    }
    print_table(
        ["Healthy only", *rates],
        (
            novelty_row(name, novelty(model, known, test.windows, ~rules[name](test.labels)))
            for name, (_, model, known, _, test) in healthy.items()
        ),
    )
    print_table(["Taught fault", "Recall", "Others unknown", "Worst other"], one_fault_rows(healthy["cwru"], "normal"))


if __name__ == "__main__":
    main()
