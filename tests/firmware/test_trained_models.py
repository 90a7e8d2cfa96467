"""Trained models of version 2 in C: exact on the host, and within their budgets on an emulated Cortex-M0+."""

import numpy as np
import pytest
from c_scripts import Script, extreme_samples
from numpy.lib.stride_tricks import sliding_window_view

import bitfleet
from benchmarks.cortex import profile
from bitfleet._edge.board.sensors import sensors_for
from bitfleet._edge.inference.blocks import Filters, Octaves
from tests.training.jobs import ramps, tones


@pytest.mark.parametrize(
    ("job", "options", "block"),
    [
        (tones(30, 256), {"instructions": 30_000, "ram": 700, "hop": 160, "compact": True}, Octaves),
        (ramps(30, 40), {"instructions": 100_000, "ram": 1000}, Filters),
    ],
    ids=["overlapping filter banks", "filters"],
)
@pytest.mark.usefixtures("few_filters")
def test_a_trained_model_is_exact_in_c_and_keeps_to_its_budget(host, need, job, options, block):
    need("arm-none-eabi-gcc")
    windows, labels = job
    model = bitfleet.train(windows, labels=labels, **options)
    assert model.encoder.front_end.config.block(block) != block()
    signal, stated = model.encoder.signal, bitfleet.inspect(model)
    scales = [1 / 720, 0.00030543][: signal.n_channels]
    counts = np.rint(windows[:3] / scales).astype(int)

    # The script opens the model in exactly the RAM that `inspect` states.
    script, stream = Script().open(model), counts.reshape(-1, signal.n_channels)
    for window in extreme_samples(signal):
        script.call("G").push(window[None])
    streamed = sliding_window_view(stream * scales, signal.window, axis=0)[:: signal.hop].transpose(0, 2, 1)
    script.open(model, sensors=sensors_for(signal, scales, ())).push(stream, *signal.quantise(streamed)).check(host)
    assert stated.ram_bytes <= options["ram"]

    full_scale = np.random.default_rng(0).choice([-32768, 32767], counts[:1].shape)
    stages, stack_bytes = profile(model, np.concatenate([counts, full_scale]), sensor_scale=scales)
    taken = sum(stages.values())
    assert taken.max() <= options["instructions"]
    assert stated.instructions == pytest.approx(taken[:3].mean(), rel=0.1)
    assert stack_bytes <= stated.stack_bytes
