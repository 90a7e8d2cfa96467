"""The estimates of a model's cost on a device, against an emulated Cortex-M0+."""

import json
from dataclasses import replace

import numpy as np
import pytest
from fleets import small_model
from landmarked import with_landmarks
from models import random_model, random_samples, random_tables
from trees import random_tree_model
from version_2 import random_filters, version_2_model, with_hop

from benchmarks.cortex import profile
from bitfleet._edge.blob import save
from bitfleet._edge.cost.instructions import (
    MARGIN,
    classifier_instructions,
    code_instructions,
    hyperplanes_instructions,
    instructions,
    tables_instructions,
)
from bitfleet._edge.cost.ram import planned_ram_bytes, ram_bytes
from bitfleet._edge.inference.blocks import Bands, Envelopes, FeatureConfig, Octaves, Pairs, Segments, Statistics
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.tree import Tree
from bitfleet._firmware_sim.policy import FRAME_KINDS


def of_blocks(window, channels, *blocks):
    """A model whose cost is nearly all that of these blocks."""
    model = random_model(window=window, channels=channels, config=FeatureConfig.of(*blocks), bits=2)
    return replace(model, tree=Tree.from_tables(random_tables(bits=2, count=1)))


MODELS = {
    **{f"random {seed}": lambda seed=seed: version_2_model(seed, windows=(7, 32, 50)) for seed in range(500, 512)},
    "overlapping banks": lambda: with_hop(of_blocks(60, 3, Octaves(2, (True, False, True), 2)), 17),
    "bank": lambda: of_blocks(200, 4, Octaves(5, (True,) * 4)),
    "statistics": lambda: of_blocks(500, 1, Statistics(2)),
    "segments": lambda: of_blocks(75, 2, Segments(25, centred=True)),
    "envelopes": lambda: of_blocks(300, 1, Statistics(1), Envelopes(4)),
    "pairs": lambda: of_blocks(60, 4, Statistics(1), Pairs(2)),
    "bands": lambda: of_blocks(300, 1, Statistics(1), Bands((1, 4, 20, 129), 256, 2, 1)),
    "filters": lambda: of_blocks(200, 2, random_filters(np.random.default_rng(0), 200, 2, 20)),
    "table": lambda: random_model(window=1, channels=40, config=FeatureConfig.of(), pooled=True),
    "features": lambda: random_model(1, window=1, channels=9, sensing="none"),
    "landmarks": lambda: with_landmarks(random_model(window=1, channels=9, config=FeatureConfig.of())),
}


def counted(model):
    """The instructions for two ordinary windows, and then for windows that take the data-dependent paths."""
    signal, rng = model.encoder.signal, np.random.default_rng(0)
    t = np.linspace(-1, 1, signal.window)[:, None] + np.zeros(signal.n_channels)
    awkward = [32000 * t**3, np.where(t > -1, -32767, 32767), rng.choice([-40_000, 40_000, 32767], t.shape), 0 * t]
    return sum(profile(model, np.concatenate([random_samples(signal, 2), awkward]).astype(int))[0].values())


@pytest.mark.parametrize("name", MODELS)
def test_the_estimate_is_within_a_tenth_of_the_count_and_no_input_exceeds_the_margin(need, name):
    need("arm-none-eabi-gcc")
    model = MODELS[name]()
    counts = counted(model)
    assert instructions(model) == pytest.approx(counts[:2].mean(), rel=0.1)
    assert counts.max() <= MARGIN * instructions(model)


@pytest.mark.parametrize("seed", range(4))
def test_no_path_through_a_tree_or_a_sparse_table_exceeds_the_margin(need, seed):
    need("arm-none-eabi-gcc")
    model = random_tree_model(seed, n_classes=2 + seed, window=1, bits=12, reach=(1, None)[seed % 2])
    for each in (
        model,
        replace(model, tree=Tree.from_tables(random_tables(seed, bits=12, n_classes=2 + seed, sparse=True))),
    ):
        assert instructions(each) / 2 < counted(each).max() <= MARGIN * instructions(each)


def test_a_sensor_scale_costs_what_the_estimate_allows_for(need):
    need("arm-none-eabi-gcc")
    model = of_blocks(64, 3, Octaves(3, (True,) * 3))
    counts = np.random.default_rng(0).integers(-32768, 32768, (2, 64, 3))
    stages, _ = profile(model, counts, sensor_scale=[1 / 720, 0.00030543, 2.0**-13])
    assert sum(stages.values()) == pytest.approx(instructions(model), rel=MARGIN - 1)


@pytest.mark.parametrize("seed", range(40))
def test_what_is_planned_from_a_models_shape_is_never_less_than_its_cost(seed):
    rng, model = np.random.default_rng(seed), version_2_model(seed)
    model = replace(model, encoder=replace(model.encoder, projections=None))
    encoder, (bits, n_features) = replace(model.encoder, sensor_check=None), model.encoder.hyperplanes.weights.shape
    options = {"compact": False, "checked": model.encoder.sensor_check is not None}
    assert ram_bytes(model) <= planned_ram_bytes(encoder, n_features, model.bits, len(model.classes), **options)
    weight_bits, width, cell_bits = rng.integers(1, 7, 3).tolist()
    weights = 2 * rng.integers(1 << weight_bits, size=(bits, n_features)) - (1 << weight_bits) + 1
    weights *= rng.random(weights.shape) < rng.choice([0.1, 0.35, 0.9, 1])
    planes = Hyperplanes(weights, np.zeros(bits, int), limit=100)
    planned = hyperplanes_instructions(bits, n_features, np.mean(weights != 0), weight_bits)
    assert code_instructions(replace(encoder, hyperplanes=planes)) <= planned + 1e-6
    tables = random_tables(seed, bits=bits, n_classes=9, widths=(width, width), reach=1 << cell_bits - 1)
    assert classifier_instructions(Tree.from_tables(tables)) <= tables_instructions(12, 12 * width, 9, bits, cell_bits)


def test_each_kind_of_frame_pays_only_for_the_stages_that_it_needs():
    model = small_model()
    raw, features, bits, compact, label = (instructions(model, send) for send in FRAME_KINDS)
    assert 0 < raw < features < bits < min(compact, label)
    assert instructions(model, "raw", labelling=True) == label


def test_inspect_states_the_cost_the_front_end_and_the_channels_that_are_never_read(cli, tmp_path):
    model = of_blocks(64, 3, Octaves(2, (True,) * 3, 2), Statistics(1))
    front_end = model.encoder.front_end
    used = ~front_end.config.channels(3)[front_end.kept, 1]
    kept, scaling = (
        front_end.kept.copy(),
        (each[used] for each in (front_end.gains, front_end.shifts, front_end.centres)),
    )
    kept[front_end.kept] = used
    front_end = type(front_end)(*front_end.config.pruned(kept, 3), np.arange(used.sum()), *scaling)
    encoder = replace(model.encoder, front_end=front_end, hyperplanes=Hyperplanes.seeded(2, len(front_end), 0))
    save(model := replace(model, encoder=encoder), path := tmp_path / "m.bfm")
    info, text = json.loads(cli("inspect", path, "--json").stdout), " ".join(cli("inspect", path).stdout.split())
    assert info["instructions"] == sum(info["stages"].values()) == pytest.approx(instructions(model), abs=2)
    assert (info["unread_channels"], sum(info["front_end"].values())) == (["c1"], len(front_end))
    assert "Never read: c1." in text
    assert "a filter bank of 2 octaves on one sample in 2, which leaves 8 values of each channel" in text
    assert f"about {info['instructions']:,} a window" in text
    assert f"RAM: {ram_bytes(model):,} bytes" in text
