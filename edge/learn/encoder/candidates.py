"""Encoder candidates: a signal and a front end, before any hyperplane is learnt, with their features."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Features, Flags, Floats, Ints, Samples
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.blocks import Bands
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FEATURE_LIMIT, FrontEnd
from bitfleet._edge.inference.hyperplanes import MAX_WEIGHTS, Hyperplanes
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.kernels.parallel import in_chunks, parallel_map
from bitfleet._edge.learn.class_balance import balanced_sample
from bitfleet._edge.learn.encoder import front_ends
from bitfleet._edge.learn.encoder.landmarks import fit_landmarks
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD, fit_signal, raw_front_end, subsampled
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.tables.tuned import signs
from bitfleet._edge.learn.validation import Split

_DEFAULT_RANDOM_BITS = 128
_COMPARISON_ROWS = 1600  # front ends are compared on at most this many
_NO_SPECTRUM_PENALTY = 0.03
_MIN_COLUMNS_TO_POOL = 128  # tabular data with more columns than this may gain by pooling them


@dataclass(frozen=True, eq=False)
class Candidate:
    """An encoder that training may complete, and the quantised windows of all rows."""

    encoder: Encoder
    samples: Samples
    limit: int = field(default=FEATURE_LIMIT, kw_only=True)
    """The hyperplanes that are learnt see each feature clipped to this."""

    @cached_property
    def features(self) -> Features:
        features = np.empty((len(self.samples), self.encoder.n_features), np.int16)
        piece = max(32, (1 << 20) // self.samples[0].size)
        in_chunks(
            lambda rows: np.copyto(features[rows], self.encoder.features(self.samples[rows])), len(features), piece
        )
        return features

    def inputs(self, rows: Flags) -> Floats:
        """The inputs of `tune`: the sign bits if the hyperplanes are fixed, or else the standardised features."""
        if self.encoder.hyperplanes is None:
            return np.asarray(self.features[rows].clip(-self.limit, self.limit) / np.float32(FEATURE_STD))
        return signs(self.encoder.codes(self.features[rows]), self.encoder.bits)


def quantised(dataset: Dataset, *, raw: bool = False) -> tuple[Signal, Samples]:
    """The signal that suits the data, and all the windows in its counts."""
    signal, samples = fit_signal(dataset, raw=raw), np.empty(dataset.windows.shape, np.int16)
    piece = max(1, (1 << 20) // samples[0].size)
    in_chunks(lambda rows: np.copyto(samples[rows], signal.quantise(dataset.windows[rows])[0]), len(samples), piece)
    return signal, samples


def spectrum_penalty(encoder: Encoder) -> float:
    """What is added to a default model's error if it has no spectrum, since it may then miss a class taught later."""
    return _NO_SPECTRUM_PENALTY * (not encoder.front_end.config.block(Bands).edges)


def encoder_candidates(
    dataset: Dataset,
    labels: Ints,
    split: Split,
    options: Options,
    affordable: Callable[[list[Candidate]], list[Candidate]],
) -> list[Candidate]:
    """The encoders that are worth training, the most promising first. `affordable` drops those over the budget."""
    signal, samples = quantised(dataset, raw=options.sensing == "gaussian")

    def candidate(front_end: FrontEnd) -> Candidate:
        return Candidate(_with_fixed_stages(Encoder(signal, front_end, None), samples, labels, options), samples)

    if options.sensing == "gaussian":
        return affordable([candidate(raw_front_end(signal, samples))])
    proposed = front_ends.candidates(signal, samples, exact=options.sensing == "none")
    shortlist = affordable(list(map(candidate, proposed)))
    if len(shortlist) > 1 and len(split) and labels.any():
        rows = balanced_sample(labels, _COMPARISON_ROWS, options.seed)
        windows, truth, folds = samples[rows], labels[rows], split.folds[rows]
        encoders = [entry.encoder for entry in shortlist]
        errors = parallel_map(
            lambda encoder: front_ends.held_out_errors(encoder.features(windows), truth, folds), encoders
        )
        if not options.budgeted:
            errors = [
                row_errors + spectrum_penalty(encoder) for row_errors, encoder in zip(errors, encoders, strict=True)
            ]
        shortlist = [shortlist[i] for i in front_ends.shortlist(errors)]
    else:
        shortlist = shortlist[:1]
    best = shortlist[0].encoder.front_end
    wide_table = signal.window == 1 and len(best) > _MIN_COLUMNS_TO_POOL
    if wide_table and options.flash_bytes is not None and options.sensing == "learned":
        measurements = subsampled(best.config.measure(samples[:: 1 + len(samples) // 8192]).T)
        pooled = [
            front_ends.with_pooled_columns(best, measurements, len(best) // factor, signal.scales) for factor in (2, 4)
        ]
        return affordable([shortlist[0], *map(candidate, pooled)])
    return shortlist


def _with_fixed_stages(encoder: Encoder, samples: Samples, labels: Ints, options: Options) -> Encoder:
    """The encoder with landmarks and random hyperplanes added, if the options ask for them."""
    if options.landmarks:
        features, centred = encoder.features(samples), options.sensing != "gaussian"
        encoder = replace(
            encoder, landmarks=fit_landmarks(features, labels, options.landmarks, options.seed, centred=centred)
        )
    bits, n_features = options.bits or _DEFAULT_RANDOM_BITS, encoder.n_features
    if options.sensing in ("learned", "none"):
        return encoder
    if bits * n_features > MAX_WEIGHTS:
        raise BitfleetError(f"{bits} bits of {n_features} features need more than {MAX_WEIGHTS} weights; lower --bits")
    # The dither spreads the thresholds by half the standard deviation of a projection.
    dither = round(0.5 * FEATURE_STD * np.sqrt(n_features)) if options.sensing == "random" else 0
    return replace(encoder, hyperplanes=Hyperplanes.seeded(bits, n_features, options.seed, dither))
