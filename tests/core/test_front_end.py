"""The integer front end, against floating-point definitions. The C parity tests check that it fits 32 bits."""

import numpy as np
import pytest
from models import random_encoder, random_model, random_samples, random_windows

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.blocks import Bands, Envelopes, FeatureConfig, Pairs, Segments, Statistics
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.signal import Signal, check_shape


def signal(window, channels):
    return Signal(window, window, 0.0, np.zeros(channels, int), np.zeros(channels, int))


def measured(config, samples):
    """The measurements by name, each shaped (measurements of that name, windows)."""
    names, values = np.array(config.names(samples.shape[2])), config.measure(samples)
    return {name: values[names == name] for name in names}


def full_scale(window):
    t = np.arange(window)
    waves = [t % 2, t * 2 // window, t % 7 < 3, t != 1, np.random.default_rng(0).integers(2, size=window)]
    return np.where(waves, 32767, -32768).astype(np.int16)[:, :, None]


@pytest.mark.parametrize("window", [50, 128, 1000, 4096])
@pytest.mark.parametrize("loud", [False, True])
def test_statistics_match_their_definitions_up_to_full_scale(window, loud):
    samples = full_scale(window) if loud else random_samples(signal(window, 1), 40)
    x, values = samples[:, :, 0].astype(float), measured(FeatureConfig.of(Statistics(2)), samples)
    centred, differences = x - x.mean(axis=1, keepdims=True), np.diff(x, prepend=x[:, :1])
    assert np.abs(values["mean"] - 8 * x.mean(axis=1)).max() < 1
    assert (values["minimum"] == x.min(axis=1)).all()
    assert (values["difference maximum"] == differences.max(axis=1)).all()
    assert values["log RMS"][0] / 256 - 9 == pytest.approx(np.log2((centred**2).sum(axis=1)) / 2, abs=0.18)
    assert values["difference log RMS"][0] / 256 == pytest.approx(
        np.log2(differences.std(axis=1) / x.std(axis=1)), abs=0.18
    )
    assert values["skew"][0] / 1024 == pytest.approx(
        (centred * abs(centred)).sum(axis=1) / (centred**2).sum(axis=1), abs=0.07
    )


@pytest.mark.parametrize(("window", "size"), [(128, 128), (50, 64), (1024, 1024)])
@pytest.mark.parametrize("amplitude", [30, 32767])
def test_bands_match_a_fourier_transform(window, size, amplitude):
    samples = np.random.default_rng(1).integers(-amplitude, amplitude + 1, (8, window, 1)).astype(np.int16)
    edges = (2, 6, 12, 20, size // 2 + 1)
    bands = measured(FeatureConfig.of(Statistics(1), Bands(edges, size, 1, 1)), samples)["band"] / 256
    x = samples[:, :, 0] - samples.mean(axis=1)
    spectrum = np.abs(np.fft.rfft(x * np.sin(np.pi * (np.arange(window) + 0.5) / window) ** 2, size)) / size
    assert bands - 19.5 == pytest.approx(np.log2(np.add.reduceat(spectrum, edges[:-1], axis=1)).T, abs=0.15)


def test_a_tone_shows_in_its_own_band_and_slice():
    t = np.arange(4096)
    samples = (32767 * np.sin(2 * np.pi * t * np.where(t < 2048, 10, 100) / 256)).astype(np.int16)[None, :, None]
    config = FeatureConfig.of(Statistics(1), Bands((1, 5, 20, 60, 129), 256, 32, 2))
    assert measured(config, samples)["band"].reshape(2, 4).argmax(axis=1).tolist() == [1, 3]


def test_pairs_give_the_correlation_and_which_channel_leads():
    t = np.arange(4096) / 8
    samples = (32767 * np.stack([np.sin(t), np.sin(t - 1), -np.sin(t)], axis=1)).astype(np.int16)[None]
    values = measured(FeatureConfig.of(Statistics(1), Pairs(2)), samples)
    assert values["correlation"][:, 0] / 1024 == pytest.approx([np.cos(1), -1, -np.cos(1)], abs=0.01)
    assert np.sign(values["lead"][:, 0]).tolist() == [1, 0, 1]


def test_segments_and_envelopes_follow_the_shape_in_time():
    samples = np.concatenate([np.tile([10, -10], 10), np.tile([1000, -1000], 10), np.zeros(20)]).astype(np.int16)
    values = measured(FeatureConfig.of(Statistics(1), Segments(3), Envelopes(3)), (samples + 100)[None, :, None])
    assert values["segment"].ravel().tolist() == [800, 800, 800]
    assert np.argsort(values["envelope"].ravel()).tolist() == [2, 0, 1]


@pytest.mark.parametrize("seed", range(28))
def test_a_window_gives_the_same_features_alone_and_in_any_batch(seed):
    window, channels = [1, 3, 50, 600][seed % 4], [1, 2, 3, 5, 6, 16, 17][seed % 7]
    encoder = random_encoder(seed, window=window, channels=channels, pooled=seed % 3 == 0)
    samples = random_samples(encoder.signal, 131, seed)
    features = encoder.features(samples)
    assert np.abs(features).max() <= FEATURE_LIMIT
    assert (features == np.vstack([encoder.features(window_samples[None]) for window_samples in samples])).all()


def test_a_large_batch_is_shared_among_threads_without_changing_a_code():
    model = random_model(3)
    windows = random_windows(model, 9000)
    samples, _ = model.encoder.signal.quantise(windows)
    assert (model.encode(windows) == model.encoder.codes(model.encoder.features(samples))).all()


def test_a_point_on_a_hyperplane_is_on_its_positive_side():
    planes = Hyperplanes(np.array([[1, 2]] * 9), np.array([7, 8, 9] * 3))
    assert planes.codes(np.array([[2, 3]], np.int16)).tolist() == [[0b11011011, 0]]


def test_the_largest_sum_does_not_wrap():
    planes = Hyperplanes(np.full((2, 16384), 127) * [[1], [-1]], np.array([127 * 1023 * 16384, 0]))
    assert planes.codes(np.full((1, 16384), 1023, np.int16)).tolist() == [[0b01]]


def test_seeded_weights_are_nearly_gaussian_and_independent():
    weights = Hyperplanes.seeded(64, 4000, seed=5).weights
    assert abs(weights.mean()) < 0.2
    assert weights.std() == pytest.approx(37, abs=0.5)
    assert np.abs(np.corrcoef(weights) - np.eye(64)).max() < 0.08


def test_input_beyond_the_range_saturates_and_is_flagged():
    samples, saturated = signal(2, 1).quantise([[1.5, 2.5], [40000, -np.inf], [32767, -32768]])
    assert samples[:, :, 0].tolist() == [[2, 2], [32767, -32768], [32767, -32768]]
    assert saturated.tolist() == [False, True, False]


def test_windows_in_other_units_give_a_warning():
    model = random_model()
    with pytest.warns(UserWarning, match="units"):
        model.predict(1000 * random_windows(model, 5))


@pytest.mark.parametrize(
    ("windows", "cause"),
    [([[1, np.nan]], "NaN"), ([[1, 2, 3]], r"\(windows, 2, 1\)"), ([["a", "b"]], "numbers"), ([[1j, 2]], "real")],
)
def test_bad_windows_are_refused_with_the_cause(windows, cause):
    with pytest.raises(BitfleetError, match=cause):
        signal(2, 1).quantise(windows)


@pytest.mark.parametrize(("at_limit", "over"), [((4096, 1), (4097, 1)), ((2, 64), (2, 65)), ((1, 4096), (1, 4097))])
def test_a_window_is_accepted_at_its_limits_and_refused_beyond_them(at_limit, over):
    check_shape(*at_limit)
    with pytest.raises(BitfleetError, match=str(max(over))):
        check_shape(*over)
