"""Transfer sets for knowledge distillation: codes that are labelled with a teacher's class probabilities."""

from typing import NamedTuple

import numpy as np

from bitfleet._edge.arrays import Codes, Floats, Ints
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.learn.class_balance import class_weights

_NEIGHBOUR_CANDIDATES = 48  # a code's approximate nearest neighbour is the nearest of this many random codes
_MAX_FLIP_PROBABILITY = 0.03
_SYNTHETIC_CODES = 4096
_MAX_CLIMB_STEPS, _MAX_CLIMB_LOOKUPS = 200, 4e8


class LabelledCodes(NamedTuple):
    codes: Codes
    targets: Floats
    """The soft targets: class probabilities, shaped (codes, classes)."""

    def sample_labels(self, rng: np.random.Generator) -> Ints:
        """Draw a class for each code from its probabilities."""
        labels: Ints = (self.targets[:, :-1].cumsum(axis=1) < rng.random((len(self.codes), 1))).sum(axis=1)
        return labels

    def agreement(self, tables: Tables) -> float:
        """The fraction of these codes for which the tables predict the targets' most probable class."""
        return float(np.mean(tables.classify(self.codes) == self.targets.argmax(axis=1)))

    def expected_accuracy(self, tables: Tables) -> float:
        """The tables' accuracy on these codes, if the targets are the true class probabilities."""
        return float(self.targets[np.arange(len(self.codes)), tables.classify(self.codes)].mean())


def transfer_set_around(
    teacher: Tables, bits: int, codes: Codes, labels: Ints | None, count: int, rng: np.random.Generator
) -> LabelledCodes:
    """Build a transfer set of `count` codes from real ones, oversampling the rare classes.

    A quarter are real codes, whose targets are the mean of the teacher's probabilities and the label, if there is one.
    The rest are synthetic: a uniform crossover of a code and a near neighbour, with a few random bits flipped.
    """
    weights = class_weights(teacher.classify(codes) if labels is None else labels).astype(np.float64)
    rows = rng.choice(len(codes), count, p=weights / weights.sum())
    sampled, n_real = codes[rows], count // 4
    synthetic = sampled[n_real:]  # a view, so these rows change in place
    differing = synthetic ^ _approximate_neighbours(synthetic, codes, rng)
    synthetic ^= differing & rng.integers(256, size=synthetic.shape, dtype=np.uint8)
    synthetic ^= _random_bits(len(synthetic), bits, _MAX_FLIP_PROBABILITY * rng.random((len(synthetic), 1)), rng)
    targets = teacher.probabilities(sampled).astype(np.float32)
    if labels is not None:
        targets[:n_real] /= 2
        targets[np.arange(n_real), labels[rows[:n_real]]] += 0.5
    order = rng.permutation(count)
    return LabelledCodes(sampled[order], targets[order])


def synthesise_codes(teacher: Tables, bits: int, rng: np.random.Generator) -> Codes:
    """Make codes for data-free distillation.

    Each starts as random bits, and is moved by hill climbing towards a high score for one of the teacher's classes.
    """
    codes = _random_bits(_SYNTHETIC_CODES, bits, 0.5, rng)
    target_classes = np.arange(_SYNTHETIC_CODES) % teacher.n_classes
    best_margins = np.full(_SYNTHETIC_CODES, -np.inf)
    steps = int(np.clip(_MAX_CLIMB_LOOKUPS / _SYNTHETIC_CODES / (len(teacher) + bits), 16, _MAX_CLIMB_STEPS))
    for _ in range(steps):
        proposals = codes ^ _random_bits(_SYNTHETIC_CODES, bits, max(1.5 / bits, 4 / steps), rng)
        scores = teacher.scores(proposals)
        margins = scores[np.arange(_SYNTHETIC_CODES), target_classes] - scores.mean(axis=1)
        improved = margins > best_margins
        codes[improved], best_margins[improved] = proposals[improved], margins[improved]
    return codes


def _random_bits(count: int, bits: int, probability: float | Floats, rng: np.random.Generator) -> Codes:
    """Packed codes in which each bit is set with this probability."""
    return np.packbits(rng.random((count, bits), np.float32) < probability, axis=1, bitorder="little")


def _approximate_neighbours(queries: Codes, codes: Codes, rng: np.random.Generator) -> Codes:
    candidates = rng.integers(len(codes), size=(_NEIGHBOUR_CANDIDATES, len(queries)))
    distances = [
        np.einsum("ij->i", np.bitwise_count(queries ^ codes.take(rows, axis=0)), dtype=np.int16) for rows in candidates
    ]
    nearest: Codes = codes[candidates[np.argmin(distances, axis=0), np.arange(len(queries))]]
    return nearest
