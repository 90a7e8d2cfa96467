"""Supersets of features for windows. Each has far more features than a model keeps, and suits some signals."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from bitfleet._edge.arrays import Features, Flags, Floats, Ints, Samples
from bitfleet._edge.inference.blocks import FeatureConfig, Filters, Octaves, Work
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FrontEnd
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.class_balance import balanced_sample
from bitfleet._edge.learn.encoder import front_ends
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.encoder.random_filters import draw_filters
from bitfleet._edge.learn.encoder.scaling import FEATURE_STD, fit_front_end, pruned_front_end, rescaled_front_end
from bitfleet._edge.learn.encoder.superset_configs import superset_configs
from bitfleet._edge.learn.options import Options

LIMIT = 3
"""Selected features are clipped at this many standard deviations, since many have heavy tails."""

_MAX_ROWS = 2400  # features are selected on at most this many
_SCALING_ROWS = 800


@dataclass(frozen=True, eq=False)
class Superset(Candidate):
    """A candidate with more features than a device could afford. Each model selects its own, on its own rows."""

    rows: Ints
    """The rows on which features are selected."""
    row_features: Features
    """The features of those rows."""

    def subset(self, used: Flags, spreads: Floats | None = None) -> Candidate:
        """A candidate with only these features, and only the blocks and filters that they need.

        If `spreads` is given for the superset's features, each is scaled so that those become equal.
        """
        front_end = pruned_front_end(self.encoder.front_end, used)
        if spreads is not None:
            front_end = rescaled_front_end(front_end, equalising_factors(spreads[used]), self._means[used])
        config, kept = front_end.config.pruned(front_end.kept, self.encoder.signal.n_channels)
        encoder = replace(self.encoder, front_end=replace(front_end, config=config, kept=kept))
        return Candidate(encoder, self.samples, limit=LIMIT * FEATURE_STD)

    @cached_property
    def _means(self) -> Floats:
        means: Floats = self.row_features.mean(axis=0)
        return means

    @cached_property
    def work(self) -> tuple[list[Work], Flags]:
        """The pieces of work, and which features need each, shaped (work, features)."""
        signal, front_end = self.encoder.signal, self.encoder.front_end
        work = list(front_end.config.work(signal.window, signal.n_channels, signal.hop))
        needs = np.zeros((len(work), len(front_end.kept)), np.bool_)
        for row, each in zip(needs, work, strict=True):
            row[each.measurements] = True
        return work, needs[:, front_end.kept]

    @cached_property
    def cheapest(self) -> Flags:
        """The one feature that costs the least by itself."""
        work, needs = self.work
        costs = np.array([each.instructions for each in work]) @ needs[:, : self.encoder.n_features_before_filters]
        only: Flags = np.arange(needs.shape[1]) == costs.argmin()
        return only


def equalising_factors(spreads: Floats) -> Floats:
    """The factors that make these spreads equal, and keep their mean square."""
    factors: Floats = np.sqrt(np.mean(spreads**2)) / spreads
    return factors


def feature_supersets(signal: Signal, samples: Samples, labels: Ints, options: Options) -> list[Superset]:
    """The supersets to compare, the default first."""
    seed = options.seed
    rows = balanced_sample(labels, _MAX_ROWS, seed)
    windows = samples[rows]
    few_windows = windows[np.random.default_rng(seed).permutation(len(rows))[:_SCALING_ROWS]]

    @cache
    def filter_part(octaves: Octaves, level_share: float) -> tuple[FrontEnd, Features]:
        shorter = octaves.split(few_windows)[1] if octaves.levels else few_windows
        config = FeatureConfig.of(octaves, draw_filters(shorter, seed, level_share=level_share))
        measured, count = config.measure(few_windows).T, config.block(Filters).count(signal.n_channels)
        wanted = np.arange(measured.shape[1]) >= measured.shape[1] - count
        front_end = fit_front_end(config, measured.astype(np.float64), front_ends.varying(measured, wanted))
        return front_end, front_end.features(windows)

    def superset(config: FeatureConfig, level_share: float | None) -> Superset:
        front_end = front_ends.fitted(config, few_windows, exact=False)
        features = front_end.features(windows)
        if level_share is not None:
            filters, filter_features = filter_part(config.block(Octaves), level_share)
            front_end, features = _joined(front_end, filters, signal.n_channels), np.hstack([features, filter_features])
        return Superset(Encoder(signal, front_end, None), samples, rows, features)

    return parallel_map(lambda each: superset(*each), superset_configs(signal, options))


def _joined(first: FrontEnd, filters: FrontEnd, n_channels: int) -> FrontEnd:
    """A front end with the features of `first`, and then those of the filters of `filters`."""
    block = filters.config.block(Filters)
    kept = np.concatenate([first.kept, filters.kept[-block.count(n_channels) :]])
    scaling = (
        np.concatenate([getattr(first, name), getattr(filters, name)]) for name in ("gains", "shifts", "centres")
    )
    return FrontEnd(FeatureConfig.of(*first.config.blocks, block), kept, np.arange(kept.sum()), *scaling)
