import pytest
from fleets import small_model
from models import random_model, random_samples

from benchmarks.cortex import profile
from bitfleet._edge.cost.instructions import instructions
from bitfleet._edge.inference.blocks import Bands, Envelopes, FeatureConfig, Pairs, Segments, Statistics
from bitfleet._edge.link.frames import FrameKind
from bitfleet._firmware_sim.policy import FRAME_KINDS


@pytest.mark.parametrize(
    "options",
    [
        {"window": 128, "config": FeatureConfig.of(Statistics(2), Bands((1, 2, 4, 8, 16, 33), 64, 3, 1), Pairs(2))},
        {
            "window": 200,
            "config": FeatureConfig.of(Statistics(1), Segments(8, centred=True), Envelopes(4)),
            "sensing": "random",
        },
    ],
)
def test_the_estimate_is_near_the_count_of_an_emulated_cortex_m0(need, options):
    need("arm-none-eabi-gcc")
    model = random_model(20, **options)
    stages, _ = profile(model, random_samples(model.encoder.signal, 1), FrameKind.LABEL)
    assert instructions(model, "label") == pytest.approx(sum(stages.values()), rel=0.3)


def test_each_kind_of_frame_pays_only_for_the_stages_that_it_needs():
    model = small_model()
    raw, features, bits, compact, label = (instructions(model, send) for send in FRAME_KINDS)
    assert 0 < raw < features < bits < min(compact, label)
    assert instructions(model, "raw", labelling=True) == label
