"""The blocks and hyperplanes of version 2, against plain readings of docs/blob.md in 64 bits."""

from dataclasses import replace

import numpy as np
import pytest
from models import random_samples
from version_2 import random_filters, random_hyperplanes, random_octaves, version_2_model

from bitfleet._edge.inference.blocks import FeatureConfig, Octaves
from bitfleet._edge.inference.signal import Signal


def log(value):
    top = int(value).bit_length() - 1
    fraction = (int(value) << 8 >> top) - 256
    return 256 * top + fraction + (fraction * (256 - fraction) * 89 >> 16)


def plain_output(each, shifts, window):
    def means(channel):
        sums = window[: len(window) >> each.level << each.level, channel].reshape(-1, 1 << each.level).sum(axis=1)
        return sums >> each.level + shifts[channel]

    series = means(each.channel)
    if each.partner:
        series = series + np.sign(each.partner) * means(abs(each.partner) - 1) >> 1
    taps = [series[at : len(series) - each.span + at] for at in (0, each.middle, each.span)]
    output = sum(tap * (2 if index == each.form % 4 else -1) for index, tap in enumerate(taps))
    return np.diff(output) if each.form >= 4 else output


def plain_filters(block, window):
    for each in block.filters:
        output = plain_output(each, block.shifts, window)
        magnitude = np.abs(output).sum()
        floor = (magnitude >> len(output).bit_length()) + 1
        yield from map(log, (magnitude + len(output), max(output.max(), 0) + floor, max(-output.min(), 0) + floor))
        for code in each.thresholds:
            size = abs(code) if abs(code) < 8 else (8 + abs(code) % 8) * 2 ** (abs(code) // 8 - 1)
            yield 8 * (output > np.sign(code) * size).sum()


def plain_octaves(block, window):
    count = len(window) // block.stride >> block.levels << block.levels
    series, sums = window[:: -block.stride][:count][::-1] * block.streamed, []
    for _ in range(block.levels):
        sums.append(count + np.abs(series[::2] - series[1::2]).sum(axis=0))
        series = series[::2] + series[1::2]
    return [log(value) for value in np.transpose(sums).ravel()], series >> block.levels


def loud_and_ordinary_windows(window, channels, seed):
    """More than one batch of lanes, the last of them partly filled."""
    t, zeros = np.arange(window)[:, None] + np.arange(channels), np.zeros(channels, int)
    loud = np.where([t < 0, t >= 0, t % 2 == 0, t // 2 % 2 == 0, t % 3 == 0, 2 * t < window], 32767, -32768)
    return np.concatenate([loud, random_samples(Signal(window, window, 0, zeros, zeros), 13, seed)]).astype(np.int16)


@pytest.mark.parametrize("window", [1, 2, 5, 16, 17, 100, 1023, 4096])
def test_filters_match_their_definition_up_to_full_scale_in_a_batch_and_alone(window):
    block = random_filters(np.random.default_rng(window), window, 3, 40)
    samples, config = loud_and_ordinary_windows(window, 3, window), FeatureConfig.of(block)
    expected = np.transpose([list(plain_filters(block, each)) for each in samples.astype(np.int64)])
    assert (config.measure(samples)[3:] == expected).all()
    assert (np.hstack([config.measure(each[None]) for each in samples])[3:] == expected).all()
    for index, each in enumerate(block.filters):
        assert (block.outputs(index, samples)[:, -1] == plain_output(each, block.shifts, samples[-1].astype(int))).all()


@pytest.mark.parametrize("window", [2, 3, 16, 100, 129, 4095, 4096])
def test_a_filter_bank_matches_its_definition_up_to_full_scale(window):
    rng, samples = np.random.default_rng(window), loud_and_ordinary_windows(window, 3, window)
    for block in Octaves(window.bit_length() - 1, (True,) * 3), *(random_octaves(rng, window, 3) for _ in range(6)):
        measured, left = block.split(samples)
        expected, expected_left = zip(*(plain_octaves(block, each) for each in samples.astype(np.int64)), strict=True)
        assert (expected == measured.T).all()
        assert (left == expected_left).all()


@pytest.mark.parametrize("seed", range(20))
def test_hyperplanes_see_clipped_features(seed):
    rng = np.random.default_rng(seed)
    planes, features = random_hyperplanes(rng, 45, 23), rng.integers(-1023, 1024, (30, 23)).astype(np.int16)
    sums = features.clip(-planes.limit, planes.limit) @ planes.weights.T
    assert (planes.codes(features) == np.packbits(sums >= planes.thresholds, axis=1, bitorder="little")).all()


@pytest.mark.parametrize("seed", range(24))
def test_pruning_and_silencing_the_unread_channels_change_no_feature(seed):
    encoder = replace(version_2_model(seed, kept_share=0.03).encoder, sensor_check=None)
    front_end, samples = encoder.front_end, random_samples(encoder.signal, 5, seed)
    features = encoder.features(samples)
    assert (encoder.features(samples * encoder.channels_read) == features).all()
    if all(front_end.config.block(Octaves).streamed):
        config, kept = front_end.config.pruned(front_end.kept, encoder.signal.n_channels)
        assert (replace(front_end, config=config, kept=kept).features(samples) == features).all()
