"""Training on windows, where a model's features are selected from supersets, within the device's budgets."""

import re

import numpy as np
import pytest
from jobs import accuracy, blobs, ramps, tones

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.cost.instructions import MARGIN, instructions
from bitfleet._edge.cost.ram import ram_bytes
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.blocks import Filters, Octaves
from bitfleet._edge.learn.encoder.elimination import Prices, rank

COSTS = {
    "flash": lambda model: len(blob.image(model)),
    "instructions": lambda model: MARGIN * instructions(model),
    "ram": ram_bytes,
}


def trained(job, **options):
    return bitfleet.train(job[0], labels=job[1], **options)


def test_filters_learn_the_shape_of_an_event_wherever_it_is():
    model = trained(ramps())
    assert accuracy(model, ramps(300, seed=1)) >= 0.95
    assert model.encoder.front_end.config.block(Filters).filters
    assert len(blob.image(model)) <= 8192
    assert model.code_bytes <= 16


def test_selecting_from_thousands_of_features_does_not_flatter_the_validation():
    windows = np.random.default_rng(0).normal(size=(120, 64, 1))
    assert bitfleet.train_and_validate(windows, labels=np.arange(120) % 2, bits=16).scores.accuracy < 0.66


def test_a_clearly_cheaper_front_end_wins_a_tie():
    model = trained(tones(360, 128), flash="2k")
    assert accuracy(model, tones(90, 128, seed=1)) == 1
    assert not model.encoder.front_end.config.block(Filters).filters


def test_little_ram_is_met_by_a_filter_bank_that_keeps_no_window():
    model = trained(tones(60, 512), ram=600)
    assert model.encoder.front_end.config.block(Octaves).levels
    assert ram_bytes(model) <= 600
    assert accuracy(model, tones(90, 512, seed=1)) >= 0.95


@pytest.mark.usefixtures("few_filters")
def test_under_a_tight_budget_channels_of_noise_are_not_read():
    windows, labels = tones(90, 64, channels=1)
    noise = np.random.default_rng(0).normal(size=(90, 64, 3))
    model = trained((np.dstack([noise, windows]), labels), instructions=14_000)
    assert model.encoder.channels_read[3]
    assert not model.encoder.channels_read.all()


@pytest.mark.parametrize("option", COSTS)
@pytest.mark.parametrize(
    ("job", "options"),
    [
        (tones(24, 24), {}),
        (tones(24, 24), {"hop": 5, "method": "counted"}),
        (blobs(24), {}),
        (blobs(24), {"sensing": "none"}),
        ((tones(24, 24)[0], [0] * 24), {}),
    ],
    ids=["windows", "overlapping and counted", "table", "borders", "one class"],
)
@pytest.mark.usefixtures("few_filters")
def test_an_impossible_budget_is_refused_with_the_least_that_works(job, options, option):
    with pytest.raises(BitfleetError, match=f"--{option} 20 is too small") as refusal:
        trained(job, **options, **{option: 20})
    least = int(re.search(r"works is (\d+)", str(refusal.value))[1])
    assert COSTS[option](trained(job, **options, **{option: least})) <= least
    with pytest.raises(BitfleetError, match=f"works is {least} "):
        trained(job, **options, **{option: least - 1})


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.usefixtures("few_filters")
def test_no_budget_is_ever_exceeded(seed):
    rng = np.random.default_rng(seed)
    window, n_channels = int(rng.integers(8, 60)), int(rng.integers(1, 4))
    job = blobs(30, int(rng.integers(2, 8)), 40, seed) if seed % 4 == 3 else tones(30, window, n_channels, seed)
    limits = {
        "flash": rng.integers(400, 3000),
        "instructions": rng.integers(20_000, 60_000),
        "ram": rng.integers(500, 900),
    }
    method = ("tuned", "tuned", "counted", "borders", "tuned")[seed % 5]
    model = trained(job, method=method, compact=seed == 1, seed=seed, **{key: int(limits[key]) for key in limits})
    assert all(COSTS[option](model) <= limit for option, limit in limits.items())


def test_of_two_equal_features_the_cheaper_ranks_first_and_noise_ranks_last():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    useful = labels + 0.3 * rng.normal(size=200)
    inputs = np.column_stack([rng.normal(size=200), useful, useful]).astype(np.float32)
    everything = np.ones(3, np.bool_)
    for dear in 1, 2:
        prices = Prices(0.01, np.array([0.05]), (np.arange(3) == dear)[None])
        assert rank(inputs, labels, prices, everything, ~everything)[0] == 3 - dear
    assert rank(inputs, labels, Prices(1, np.zeros(0), np.zeros((0, 3), bool)), everything, ~everything)[-1] == 0
