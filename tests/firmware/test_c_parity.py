"""C and Python agree bit for bit, from raw samples on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_scripts import OK, Script, any_model, check_model, extreme_samples, first_sensor_table, with_codebook
from models import random_encoder, random_model, random_samples, random_tables
from version_2 import random_filters, random_octaves, version_2_model, with_hop

from bitfleet._edge.blob import image, load
from bitfleet._edge.board.sensors import sensors_for
from bitfleet._edge.inference.blocks import (
    Bands,
    Envelopes,
    FeatureConfig,
    Filters,
    Octaves,
    Pairs,
    Segments,
    Statistics,
)
from bitfleet._edge.inference.blocks.filters import Filter
from bitfleet._edge.inference.features import FrontEnd
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tables import MAX_BIAS, MAX_CELL, MAX_TABLES, Tables
from bitfleet._edge.inference.tree import Tree
from bitfleet._firmware_sim.export import ram_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"


def with_encoder_parts(model, **parts):
    return replace(model, encoder=replace(model.encoder, **parts))


def test_generated_models_give_the_same_features_bits_scores_and_frames(host):
    script = Script()
    for seed in range(90):
        check_model(script, any_model(seed), seed)
    script.check(host)


def test_generated_models_of_version_2_give_the_same_features_bits_scores_and_frames(host):
    script = Script()
    for seed in range(120):
        model = version_2_model(seed)
        check_model(script, with_codebook(model) if seed % 5 == 0 else model, seed)
    script.check(host)


@pytest.mark.parametrize("name", ["borders", "counted", "hierarchy", "image", "landmarks", "taught", "tuned"])
def test_a_stored_model_of_version_1_runs_as_in_python(host, name):
    folder = FIXTURES / "v1"
    model = load(folder / f"{name}.bfm")
    assert (folder / f"{name}.bfm").read_bytes().startswith(image(model))
    Script().open(model).push(model.encoder.signal.quantise(np.load(folder / "windows.npy"))[0]).check(host)


@pytest.mark.parametrize("name", ["default", "one-class", "streaming", "taught"])
def test_a_stored_model_of_version_2_runs_as_in_python(host, name):
    model = load(FIXTURES / f"v2/{name}.bfm")
    Script().open(model).push(model.encoder.signal.quantise(np.load(FIXTURES / "v2/windows.npy"))[0]).check(host)


def test_a_stored_sensor_table_maps_and_scales_a_boards_counts(host):
    script, model = Script(), load(FIXTURES / "v2/default.bfm")
    counts = np.random.default_rng(0).integers(-800, 800, (4, 32, 3))
    windows = model.encoder.signal.quantise((counts * [2**-12, 0.00122, 0.00053263])[..., [1, 2, 0]] * [1, -1, 1])[0]
    script.model = model
    script.load((FIXTURES / "v2/slot.bin").read_bytes(), channels=3)
    script.call("O", ram_bytes(model), status=OK).push(counts, windows).check(host)


def test_every_test_window_of_the_demo_data_matches_python(host, demo_blob, demo_data):
    model, data = load(demo_blob), np.load(demo_data)
    signal, counts = model.encoder.signal, data["X_test"]
    windows, saturated = signal.quantise(counts * data["scale"])
    script = Script().open(model, sensors=sensors_for(signal, np.ravel(data["scale"]), ()))
    for i in range(len(counts)):
        script.call("G")
        script.push(counts[i], windows[i : i + 1], saturated[i : i + 1])
    script.check(host)
    assert len(counts) == 583


@pytest.mark.parametrize(
    ("window", "channels", "config"),
    [
        (
            4096,
            2,
            FeatureConfig.of(
                Statistics(2), Segments(3, centred=True), Envelopes(1), Bands((1, 513), 1024, 64, 1), Pairs(1)
            ),
        ),
        (4095, 2, FeatureConfig.of(Statistics(2), Segments(1), Envelopes(7), Bands((1, 2, 3), 4, 8, 8), Pairs(4094))),
        (1024, 1, FeatureConfig.of(Statistics(2), Envelopes(4), Bands(tuple(range(1, 130, 2)), 256, 7, 1))),
        (
            5,
            64,
            FeatureConfig.of(
                Statistics(1), Segments(5, centred=True), Envelopes(5), Bands((1, 100, 513), 1024, 1, 1), Pairs(2)
            ),
        ),
        (1, 4096, FeatureConfig.of()),
        (4096, 2, FeatureConfig.of(Octaves(12, (True, True)))),
        (4096, 2, FeatureConfig.of(Octaves(1, (True, True)), Statistics(2), Pairs(1))),
        (4096, 2, FeatureConfig.of(random_filters(np.random.default_rng(0), 4096, 2, 60))),
        (
            4096,
            1,
            FeatureConfig.of(Filters(tuple(Filter(0, 0, 0, form, 1, 2, (127, -127)) for form in range(8)), (0,))),
        ),
        (
            2,
            64,
            FeatureConfig.of(Octaves(1, (True, False) * 32), random_filters(np.random.default_rng(0), 1, 64, 2048)),
        ),
    ],
)
def test_every_bit_of_every_measurement_is_the_same_at_the_limits(host, window, channels, config):
    model = random_model(window=window, channels=channels, config=config, sensing="none")
    signal, count = model.encoder.signal, config.count(channels)
    script, ones = Script(), np.ones(count, int)
    windows = np.concatenate([extreme_samples(signal), random_samples(signal, 1)])
    for samples in windows[:, None]:
        # Centred on this window's own measurements, features hold their lowest bits and are never clipped.
        front_end = FrontEnd(config, ones > 0, np.arange(count), ones, 0 * ones, config.measure(samples)[:, 0] // 64)
        script.open(with_encoder_parts(model, front_end=front_end), classifier=False).push(samples)
        assert abs(front_end.features(samples)).max() < 64
    script.check(host)


def test_bearing_vibration_matches_python_where_its_sum_of_squares_exceeds_32_bits(host):
    rng, t = np.random.default_rng(0), np.arange(1024)
    ringing = np.exp(-(t % rng.integers(40, 160, (60, 1))) / 25) * np.sin(t * rng.uniform(0.5, 3, (60, 1)))
    signal = (ringing + rng.normal(0, 0.1, ringing.shape)) * np.geomspace(2_000, 200_000, 60)[:, None]
    counts = signal.astype(int)[..., None]
    windows = counts.clip(-32768, 32767).astype(np.int16)
    assert 0.5 < np.mean((windows.astype(int) ** 2).sum(axis=1) >= 2**32) < 1
    config = FeatureConfig.of(Statistics(2), Envelopes(4), Bands(tuple(range(1, 258, 8)), 512, 3, 1))
    model = random_model(window=1024, channels=1, rate_hz=12_000, config=config)
    Script().open(model).push(counts, windows, (counts != windows).any(axis=(1, 2))).check(host)


@pytest.mark.parametrize("odd", [0, 1])
@pytest.mark.parametrize("density", [0.2, 1])
def test_weights_of_every_width_give_the_same_sums(host, odd, density):
    script, rng = Script(), np.random.default_rng(0)
    for width in range(9 - odd):
        for channels in 1, 7, 25, 49:
            model = random_model(width, window=1, channels=channels, config=FeatureConfig.of())
            samples, shape = random_samples(model.encoder.signal, 1), (32, model.encoder.n_features)
            stored = (rng.integers(1 << width, size=shape) - (1 << width >> 1)).clip(-127)
            weights = ((stored << odd) + odd) * (rng.random(shape) < density)
            sums = weights @ model.encoder.features(samples)[0]
            planes = Hyperplanes(weights, sums + np.arange(32) % 2)
            script.open(with_encoder_parts(model, hyperplanes=planes)).push(samples)
    script.check(host)


@pytest.mark.parametrize("seed", range(6))
def test_a_window_on_a_hyperplane_or_one_step_off_falls_on_the_same_side(host, seed):
    model = random_model(seed)
    samples, weights = random_samples(model.encoder.signal, 1, seed), model.encoder.hyperplanes.weights
    script, sums = Script(), weights @ model.encoder.features(samples)[0]
    for step, byte in (-1, 255), (0, 255), (1, 0):
        moved = with_encoder_parts(model, hyperplanes=Hyperplanes(weights, sums + step))
        assert (moved.encoder.codes(moved.encoder.features(samples)) == byte).all()
        script.open(moved).push(samples)
    script.check(host)


def test_the_largest_sums_of_weights_and_of_cells_fit(host):
    encoder, count = random_encoder(window=1, channels=4096, config=FeatureConfig.of(Segments(1))), 8192
    ones = np.ones(count, int)
    front_end = FrontEnd(encoder.front_end.config, ones > 0, np.arange(count), 63 * ones, 0 * ones, 0 * ones)
    planes = Hyperplanes(np.outer([127, -127, 127], ones), np.array([1, 1, -1]) * 127 * 1023 * count)
    cells = np.tile([MAX_CELL, -MAX_CELL], (2 * MAX_TABLES, 1))
    tables = Tables(np.ones(MAX_TABLES, int), np.arange(MAX_TABLES) % 3, cells, np.array([1, -1]) * MAX_BIAS, 1.0)
    model = Model(replace(encoder, front_end=front_end, hyperplanes=planes), (0, 1), Tree.from_tables(tables))
    Script().open(model).push(extreme_samples(encoder.signal)[:2]).check(host)


def test_the_lowest_of_256_classes_wins_a_tie(host):
    model = random_model(classes=range(256), bits=4096)
    tables = random_tables(bits=4096, n_classes=256, count=2, reach=1)
    model = replace(model, tree=Tree.from_tables(replace(tables, bias=np.arange(256) // 128)))
    Script().open(model).push(random_samples(model.encoder.signal, 8)).check(host)


@pytest.mark.parametrize("hop", [1, 5, 16, 17, 40])
def test_a_stream_is_cut_at_each_hop_and_saturation_marks_just_the_windows_that_hold_it(host, hop):
    model = random_model(window=16, channels=2)
    model = with_encoder_parts(model, signal=replace(model.encoder.signal, hop=hop))
    stream = np.random.default_rng(hop).integers(-3000, 3000, (200, 2))
    stream[[16, 47, 120], [0, 1, 1]] = 32768, -(2**31), 2**31 - 1
    windows = np.array([stream[start : start + 16] for start in range(0, 185, hop)])
    clipped = windows.clip(-32768, 32767).astype(np.int16)
    script = Script().open(model).push(stream[:15] * 1000, [])
    script.call("G")
    script.push(stream, clipped, (clipped != windows).any(axis=(1, 2))).check(host)


def test_a_filter_bank_follows_a_stream_at_any_hop_and_saturates_only_on_the_values_that_it_takes(host):
    script, n_saturated = Script(), 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        window = int(rng.choice([2, 9, 16, 50]))
        hop = int(rng.choice([1, 3, window // 2, window - 1, window, window + 5]))
        config = FeatureConfig.of(random_octaves(rng, window, 2), Statistics(1))
        model = with_hop(random_model(seed, window=window, channels=2, config=config), hop)
        signal, stream = model.encoder.signal, rng.integers(-3000, 3000, (3 * window + 7, 2))
        stream[rng.integers(len(stream), size=3), rng.integers(2, size=3)] = 32768, -(2**31), 2**31 - 1
        windows = np.array([stream[start : start + window] for start in range(0, len(stream) - window + 1, hop)])
        samples, saturated = model.encoder.quantise((windows + signal.offsets) * signal.scales)
        n_saturated += saturated.sum()
        script.open(model).push(stream[: rng.integers(window)] * 1000, [])
        for _ in range(2):
            script.call("G").push(stream, samples, saturated)
    script.check(host)
    assert n_saturated > 50


def test_every_count_of_a_16_bit_sensor_is_converted_as_python_rounds_it_and_nearly_always_quickly(host):
    model, rng = random_model(window=4096, channels=1, config=FeatureConfig.of()), np.random.default_rng(0)
    signal, script, n_quick = model.encoder.signal, Script(), 0
    counts = np.arange(-32768, 32768).reshape(16, 4096, 1)
    for step in *2 ** rng.uniform(-2, 3, 30) * rng.choice([-1, 1], 30), 0.25, -1.5, 4.096, 256 / 45:
        scale, offset = step * signal.scales[0], rng.choice([0, rng.normal()])
        (sensor,) = sensors_for(signal, [scale], [offset])
        n_quick += sensor.is_usually_quick
        script.open(model, sensors=[sensor]).push(counts, *signal.quantise(counts * scale + offset))
    script.check(host)
    assert n_quick >= 32


def test_a_sensor_table_as_release_0_1_0_wrote_it_gives_the_same_samples(host):
    """It has no quick conversions, and its range reaches one count beyond the model's at each end."""
    model = random_model(window=50, channels=1, config=FeatureConfig.of())
    signal, blob = model.encoder.signal, image(model)
    scale = signal.scales[0] / 4
    (sensor,) = sensors_for(signal, [scale], ())
    wider = replace(sensor, low=sensor.low - 2, high=sensor.high + 3, start=sensor.start - 2 * sensor.step)
    counts = np.stack([sensor.low + np.arange(-1, 49), sensor.low + np.arange(50), sensor.high - np.arange(-1, 49)])
    script = Script().open(model)
    script.load(blob + first_sensor_table(blob, [wider]), channels=1)
    script.call("O", ram_bytes(model), status=OK)
    script.push(counts[..., None], *signal.quantise(counts * scale)).check(host)


@pytest.mark.parametrize(
    ("scale", "offset"),
    [(2**-14, 0), (0.001, 0), (-0.000061, 0.25), (9.80665 / 4096, 0), (3.3 / 2**24, -1.65), (7, 1), (2**-30, 0)],
)
def test_a_sensors_counts_are_quantised_like_their_physical_values(host, scale, offset):
    model = random_model(window=500, channels=3, config=FeatureConfig.of(Statistics(1)))
    signal, rng = model.encoder.signal, np.random.default_rng(0)
    sensors = sensors_for(signal, [scale], [offset])
    low, high = np.array([(sensor.low, sensor.high) for sensor in sensors]).T
    edges = np.concatenate([end + np.arange(-125, 125)[:, None] for end in (low, high)]).clip(1 - 2**31, 2**31 - 1)
    counts = np.stack([*rng.integers(low + 1, high, (6, 500, 3)), edges])
    windows, saturated = signal.quantise(counts * scale + offset)
    Script().open(model, sensors=sensors).push(counts, windows, saturated).check(host)
    for channel, sensor in enumerate(sensors):
        assert (sensor.convert(counts[:6, :, channel]).clip(-32768, 32767) == windows[:6, :, channel]).all()


def test_decimal_values_that_fall_on_a_tie_round_as_they_do_from_a_csv(host):
    model = random_model(window=500, channels=1, config=FeatureConfig.of(Statistics(1)))
    model = with_encoder_parts(model, signal=replace(model.encoder.signal, exponents=np.array([1])))
    counts = 10 * np.arange(-250, 250).reshape(1, 500, 1)
    sensors = sensors_for(model.encoder.signal, [0.1], ())
    Script().open(model, sensors=sensors).push(counts, *model.encoder.signal.quantise(counts / 10)).check(host)


def test_class_names_are_truncated_only_to_fit_their_buffer(host):
    script = Script().open(random_model(classes=("10", "", "går */", "x" * 255)))
    for index, buffer_bytes, name in (0, 9, "10"), (1, 1, ""), (2, 99, "går */"), (3, 256, "x" * 255), (3, 3, "xx"):
        script.call("N", index, buffer_bytes, name=name.encode())
    for index in -1, 4:
        script.call("N", index, 9, name=b"")
    script.check(host)
