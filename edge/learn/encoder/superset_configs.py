"""The configurations of feature blocks from which supersets are made, for a signal and a budget."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from bitfleet._edge.inference.blocks import FeatureConfig, Octaves, Pairs, Segments, Statistics
from bitfleet._edge.inference.features import MAX_MEASUREMENTS
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.learn.encoder.front_ends import bands, named_configs
from bitfleet._edge.learn.encoder.random_filters import MIN_WINDOW
from bitfleet._edge.learn.options import Options

_LEVEL_SHARE = 0.3
_STRIDES = 1, 2, 4, 8
# A stride is tried if the filter bank then takes a share of the instructions within this range.
_MIN_STREAMING_SHARE, _MAX_STREAMING_SHARE = 0.1, 0.7


class SupersetConfig(NamedTuple):
    blocks: FeatureConfig
    level_share: float | None = None
    """Random filters join the blocks, and this share of them pass the signal's level. None adds no filters."""


def superset_configs(signal: Signal, options: Options) -> list[SupersetConfig]:
    """The configurations to compare, the default first."""
    named = named_configs(signal.window, signal.n_channels)
    spectra = "timing", "usual", "fine spectrum", "spectrogram", "fine spectrogram"
    configs = [SupersetConfig(named[name], 0.0) for name in spectra if name in named]
    configs.append(SupersetConfig(named["fine shape"], _LEVEL_SHARE))
    configs += [SupersetConfig(named[name]) for name in ("usual", "moments", "fine spectrum") if name in named]
    configs += _short_spectra(signal.window, (1, 2, 4) if options.limits_work else (1,))
    if options.limits_work:
        configs += _filter_banks(signal, options.instructions)
        configs.append(SupersetConfig(FeatureConfig.of(Segments(MIN_WINDOW))))
    return [each for each in dict.fromkeys(configs) if each.blocks.count(signal.n_channels) <= MAX_MEASUREMENTS // 2]


def _short_spectra(window: int, parts: tuple[int, ...]) -> Iterator[SupersetConfig]:
    """Short transforms that do not overlap, of one in so many `parts` of the window."""
    for size in 32, 128, 512:
        for part in parts if 2 * size <= window else ():
            block = bands(window, 16 if size == 32 else 40, size)
            block = replace(block, transforms=min(max(window // size // part, 1), block.transforms))
            yield SupersetConfig(FeatureConfig.of(Statistics(2), block))


def _filter_banks(signal: Signal, max_instructions: int | None) -> Iterator[SupersetConfig]:
    """A filter bank, and statistics and filters of the short window that it leaves.

    The longest stride is tried under any budget, so that an error can name the least budget that works.
    """
    window, n_channels = signal.window, signal.n_channels
    has_pairs = bool(named_configs(window, n_channels)["moments"].block(Pairs).lag)
    strides = [stride for stride in _STRIDES if window // stride >= MIN_WINDOW]
    for stride in strides:
        bank = Octaves(2, (True,) * n_channels, stride)
        share = n_channels * bank.channel_instructions(window, signal.hop) / (max_instructions or float("inf"))
        suits_budget = share <= _MAX_STREAMING_SHARE and (stride == 1 or share >= _MIN_STREAMING_SHARE)
        if not suits_budget and stride != strides[-1]:
            continue
        most = (window // stride).bit_length() - 1
        for levels in sorted({1, 2, 3, max(most - 5, 1), max(most - 3, 1), most}):
            bank = replace(bank, levels=levels)
            pairs = Pairs(int(has_pairs and bank.remaining(window) > 1))
            has_filters = suits_budget and bank.remaining(window) >= 2 * MIN_WINDOW
            yield SupersetConfig(FeatureConfig.of(bank, Statistics(2), pairs), 0.0 if has_filters else None)
