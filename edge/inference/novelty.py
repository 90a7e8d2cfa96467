"""Anomaly detection against exemplars: a bounded sample of labelled codes, which teaching also uses.

A code's novelty is its distance from the nearest class, divided by the novelty threshold. `gaussians` measures that
distance for codes with quantised projections. For codes of signs alone, each class is modelled as independent bits with
the frequencies of its exemplars, since only a bit that is stable within a class can be evidence against it. The
distance is then the code's negative log-likelihood (NLL), divided by the class's expected NLL.

Swapped axes often give a code that is no further from a class than a new wearer's would be. What gives it away is that
it is much nearer to the codes of simulated swaps, so the distance of such a code is magnified.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from bitfleet._edge.arrays import Array, Codes, Features, Floats, Ints
from bitfleet._edge.choices import DEFAULT_FALSE_ALARMS
from bitfleet._edge.inference import bernoulli
from bitfleet._edge.inference.gaussians import Gaussians
from bitfleet._edge.inference.projections import Projections
from bitfleet._edge.inference.tables import MAX_CLASSES
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.parallel import in_chunks

MAX_CODES = 1 << 16
MAX_PROFILES = 1024

_NLL_OFFSET = 3.0  # nats added to both NLLs, so that a class with one exemplar does not find every other code very far
# Together, the bits learnt from labels weigh as much as this many class-agnostic bits. They are trained to be stable on
# anything that resembles a class, so they say little about novelty.
_CLASS_BITS_WEIGHT = 5
_FAULT_RADIUS = 0.7  # of a class that is taught to a one-class model, whose values are coarse far from that class
_SWAP_POWER, _MAX_MAGNIFICATION = 4, 4.0
_LANES = 8
_CHUNK_SUMS = 1 << 22
_NIBBLES = np.arange(16)[:, None] >> np.arange(4) & 1


class SwappedCodes(NamedTuple):
    """The codes of training windows in which two axes were swapped."""

    codes: Codes
    clusters: Ints
    """Each code's cluster. Each cluster is modelled as a class is."""
    ratio: float = 1.0
    """A code's distance is magnified once it is this many times its distance from the nearest cluster."""


@dataclass(frozen=True, eq=False)
class Exemplars:
    codes: Codes
    labels: Ints
    """Indices into the model's classes."""
    threshold: float
    """The novelty threshold: the distance at which novelty is 1."""
    false_alarms: float = DEFAULT_FALSE_ALARMS
    """The share of familiar windows that the threshold was chosen to flag."""
    of_features: bool = False
    """Whether the codes are int16 features. If so, the distance is the Euclidean distance to the nearest exemplar."""
    class_bits: int = 0
    """How many of a code's first bits were learnt from the labels. They weigh less than the class-agnostic bits."""
    rounds: Ints | None = None
    """Each exemplar's teaching round, where 0 is the original training. None if all come from training."""
    projections: Projections | None = None
    """The encoder's, if it has any. Their values follow the class bits."""
    swapped: SwappedCodes | None = None
    """Only with projections."""

    @property
    def profiles(self) -> Ints:
        """Each exemplar's profile: a number for its class and teaching round together.

        Profiles are modelled separately, because a class at one site need not resemble the same class at another.
        """
        return self.labels if self.rounds is None else self.rounds * MAX_CLASSES + self.labels

    @property
    def trained_labels(self) -> Ints:
        """The classes that come from training, and not from teaching."""
        return np.unique(self.labels[self.profiles < MAX_CLASSES])

    def take(self, rows: Array) -> "Exemplars":
        """The exemplars that an index array or a mask selects."""
        rounds = None if self.rounds is None else self.rounds[rows]
        return replace(self, codes=self.codes[rows], labels=self.labels[rows], rounds=rounds)

    def novelty(self, codes: Codes) -> Floats:
        return self.distances(codes) / self.threshold

    def distances(self, codes: Codes) -> Floats:
        """Each code's distance from the exemplars. The codes must be contiguous, and as long as the exemplars."""
        if self.projections is not None:
            return self._projection_distances(codes, self.projections.values(codes, self.class_bits))
        layout, distances = self._layout, np.empty(len(codes))
        measure: Callable[[Array, Floats, Floats], None] = _euclidean if self.of_features else _nll_ratio
        queries = codes.view("<i2") if self.of_features else codes
        chunk_size = _CHUNK_SUMS // (len(layout) * layout.shape[-1]) + 1
        if len(codes) <= chunk_size:
            measure(queries, layout, distances)
        else:
            in_chunks(lambda rows: measure(queries[rows], layout, distances[rows]), len(codes), chunk_size)
        return distances

    def _projection_distances(self, codes: Codes, values: Codes) -> Floats:
        distances = self._gaussians.distances(codes, values)
        if self.swapped is not None:
            ratios = distances / (self.swapped.ratio * self._swapped_gaussians.distances(codes, values))
            distances *= np.minimum(np.maximum(ratios, 1) ** _SWAP_POWER, _MAX_MAGNIFICATION)
        return distances

    @cached_property
    def _gaussians(self) -> Gaussians:
        profiles, groups = np.unique(self.profiles, return_inverse=True)
        radii = np.ones(len(profiles))
        if len(self.trained_labels) == 1:
            radii[profiles % MAX_CLASSES != self.trained_labels[0]] = _FAULT_RADIUS
        return Gaussians.fit(*self._parts(self.codes), groups, profiles < MAX_CLASSES, radii)

    @cached_property
    def _swapped_gaussians(self) -> Gaussians:
        codes, clusters, _ = cast("SwappedCodes", self.swapped)
        distinct, groups = np.unique(clusters, return_inverse=True)
        return Gaussians.fit(*self._parts(codes), groups, np.zeros(len(distinct), np.bool_), np.ones(len(distinct)))

    def _parts(self, codes: Codes) -> tuple[Codes, Codes]:
        """The values and the unpacked signs of codes with projections."""
        values = cast("Projections", self.projections).values(codes, self.class_bits)
        return values, np.unpackbits(codes, axis=1, count=self.class_bits, bitorder="little")

    @cached_property
    def _layout(self) -> Floats:
        """The array that the distance kernel reads.

        For features, it is the exemplars transposed to (features, exemplars). For bits, it is a lookup table shaped
        (nibbles, 16, profiles) of what each value of each nibble adds to the distance from each profile.
        """
        if self.of_features:
            return np.ascontiguousarray(self.codes.view("<i2").T, np.float32)
        frequencies = bernoulli.frequencies(np.unpackbits(self.codes, axis=1, bitorder="little"), self.profiles)
        frequencies = np.pad(frequencies, ((0, 0), (0, 0), (0, -frequencies.shape[2] % _LANES)), mode="edge")
        nll = bernoulli.negative_log_likelihoods(frequencies)
        nll[: self.class_bits] *= _CLASS_BITS_WEIGHT / max(self.class_bits, _CLASS_BITS_WEIGHT)
        nll += _NLL_OFFSET / len(frequencies)
        nll /= (frequencies * nll).sum(axis=(0, 1))
        by_nibble = nll.reshape(-1, 4, 2, frequencies.shape[2])[:, np.arange(4), _NIBBLES]
        return np.ascontiguousarray(by_nibble.sum(axis=2), np.float32)


@kernel
def _nll_ratio(codes: Codes, nibble_nll: Floats, distances: Floats) -> None:
    sums = np.empty(nibble_nll.shape[2], np.float32)
    for row in range(len(codes)):
        for profile in range(len(sums)):
            sums[profile] = 0
        for at in range(codes.shape[1]):
            low, high = codes[row, at] & 15, codes[row, at] >> 4
            for profile in range(len(sums)):
                sums[profile] += nibble_nll[2 * at, low, profile] + nibble_nll[2 * at + 1, high, profile]
        nearest = sums[0]
        for profile in range(1, len(sums)):
            nearest = min(nearest, sums[profile])
        distances[row] = nearest


@kernel
def _euclidean(features: Features, exemplars: Floats, distances: Floats) -> None:
    sums = np.empty(exemplars.shape[1], np.float32)
    for row in range(len(features)):
        sums[:] = 0
        for feature in range(len(exemplars)):
            value, exemplar_values = np.float32(features[row, feature]), exemplars[feature]
            for i in range(len(sums)):
                sums[i] += (value - exemplar_values[i]) * (value - exemplar_values[i])
        # Non-negative floats sort like their bit patterns, and an integer minimum can be vectorised.
        distances[row] = np.sqrt(np.int32(sums.view(np.int32).min()).view(np.float32))
