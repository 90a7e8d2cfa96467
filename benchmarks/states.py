"""False events, delay and missed episodes of the gateway's smoothing, against three votes of five.

Usage: python -m benchmarks.states [DATA_FOLDER] [--cache FOLDER]

Each test subject is one device, whose episodes are joined in random order. docs/gateway.md has the results.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import bitfleet
from benchmarks.timing import print_table
from bitfleet._edge.arrays import Ints
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.metrics import indices
from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Model
from bitfleet.data import read_for
from bitfleet.demo import RECORDINGS
from bitfleet.reports.events import count_events, replay_states

ORDERS = 20
SETS = "hapt.npz", "signals/wisdm_watch.npz", "signals/myo.npz"


def shuffled(data: Dataset, truth: Ints) -> tuple[Ints, Ints]:
    """The rows of each subject's episodes in several random orders, and for each row the number of its stream."""
    assert data.recordings is not None
    assert data.groups is not None
    starts = np.flatnonzero((np.diff(data.recordings) != 0) | (np.diff(truth) != 0)) + 1
    episodes, rng, streams = np.split(np.arange(len(truth)), starts), np.random.default_rng(0), []
    for group in np.unique(data.groups):
        own = [rows for rows in episodes if data.groups[rows[0]] == group]
        streams += [np.concatenate([own[index] for index in rng.permutation(len(own))]) for _ in range(ORDERS)]
    return np.concatenate(streams), np.repeat(np.arange(len(streams)), list(map(len, streams)))


def three_of_five(scores: WindowScores, devices: Ints) -> Ints:
    """The peer: a label is the state from when it has three of the last five votes until another has."""
    votes = scores.indices
    if scores.novelty is not None:
        votes = np.where(scores.novelty > 1, scores.probabilities.shape[1], votes)
    states, recent, state, previous = [], list[int](), -1, -1
    for vote, device in zip(votes.tolist(), devices.tolist(), strict=True):
        recent, state = ([*recent[-4:], vote], state) if device == previous else ([vote], -1)
        state, previous = vote if recent.count(vote) >= 3 else state, device
        states.append(state)
    return np.array(states)


def rows_for(name: str, model: Model, data: Dataset) -> Iterator[list[str]]:
    assert data.labels is not None
    truth = indices(data.labels, model.classes)[0]
    rows, devices = shuffled(data, truth)
    truth, scores = truth[rows], WindowScores.of_codes(model, model.encode(data.windows)).take(rows)
    hop_s = model.encoder.signal.hop / model.encoder.signal.rate_hz
    methods = {
        "three votes of five": three_of_five(scores, devices),
        "evidence": replay_states(scores, devices, Smoother(model, Smoothing()), hop_s),
        "evidence, with no durations": replay_states(
            scores, devices, Smoother(replace(model, durations={}), Smoothing()), hop_s
        ),
    }
    for method, states in methods.items():
        each = count_events(truth, states, devices, hop_s, hop_s)
        missed = each.missed / (each.missed + len(each.delays_s))
        false_events, delay = 1000 * each.false_events / len(truth), np.mean(each.delays_s) / hop_s
        yield [name, method, f"{false_events:.1f}", f"{delay:.2f}", f"{missed:.1%}", f"{np.mean(states == truth):.1%}"]


def all_rows(paths: list[Path], cache: Path | None) -> Iterator[list[str]]:
    for path in paths:
        cached = cache / f"{path.stem}.bfm" if cache else None
        model = bitfleet.load(cached) if cached and cached.exists() else bitfleet.train(path, cached)
        yield from rows_for(path.stem, model, read_for(model, [path], labelled=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of the public data sets")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the trained models")
    arguments = parser.parse_args()
    paths = [RECORDINGS, *(arguments.data / name for name in SETS if arguments.data)]
    header = ["Set", "Smoothing", "False events in 1,000 windows", "Delay", "Episodes missed", "State right"]
    print_table(header, all_rows(paths, arguments.cache))


if __name__ == "__main__":
    main()
