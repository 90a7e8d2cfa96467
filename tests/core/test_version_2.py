from dataclasses import replace

import numpy as np
import pytest
from models import random_model, random_windows
from version_2 import version_2_model

from bitfleet._edge import blob
from bitfleet._edge.blob.container import join
from bitfleet._edge.blob.sections import device_sections
from bitfleet._edge.errors import BlobError
from bitfleet._edge.inference.blocks import FeatureConfig, Filters, Octaves
from bitfleet._edge.inference.blocks.filters import Filter
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.link.codec import PayloadCodec

OCTAVES, FILTER = Octaves(1, (True, True, True)), Filter(0, 2, 1, 1, 1, 3, (5,))
MODEL = random_model(config=FeatureConfig.of(OCTAVES, Filters((FILTER,), (0, 0, 0))))


def changed(octaves=OCTAVES, shifts=(0, 0, 0), limit=1023, **filter_fields):
    """MODEL with these fields changed, and no others."""
    config = FeatureConfig.of(octaves, Filters((FILTER._replace(**filter_fields),), shifts))
    weights = np.outer(np.ones(32, int), np.arange(MODEL.encoder.n_features) == 0)
    planes = Hyperplanes(weights, np.zeros(32, int), limit=limit)
    front_end = replace(MODEL.encoder.front_end, config=config)
    return replace(MODEL, encoder=replace(MODEL.encoder, front_end=front_end, hyperplanes=planes))


@pytest.mark.parametrize("seed", range(24))
def test_a_model_round_trips_with_the_same_bytes_and_predictions(seed):
    model = version_2_model(seed)
    restored, windows = blob.unpack(blob.pack(model)), random_windows(model, 20)
    assert blob.pack(restored) == blob.pack(model)
    assert (restored.predict_proba(windows) == model.predict_proba(windows)).all()


def test_a_model_is_written_as_the_oldest_version_that_holds_it():
    assert [blob.image(model)[3] for model in (random_model(), MODEL)] == [1, 2]
    with pytest.raises(BlobError, match="version 1, but holds fields of version 2"):
        blob.unpack(join(device_sections(MODEL), 1))


def test_every_new_field_changes_the_frames_id():
    changes = [
        {},
        {"octaves": replace(OCTAVES, stride=2)},
        {"octaves": replace(OCTAVES, streamed=(True, True, False))},
        {"shifts": (0, 1, 0)},
        *({name: 2} for name in ("channel", "level", "form", "middle", "span")),
        {"partner": -2},
        {"thresholds": (6,)},
        {"limit": 100},
        {"limit": 101},
    ]
    ids = {PayloadCodec(blob.unpack(blob.pack(changed(**change)))).encoder_id for change in changes}
    assert len(ids) == len(changes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"octaves": replace(OCTAVES, levels=6)}, "octaves must be from 1 to 5"),
        ({"octaves": replace(OCTAVES, stride=17)}, "stride must be from 1 to 16"),
        ({"shifts": (0, 16, 0)}, "shift"),
        ({"channel": 3}, "channel"),
        ({"partner": -4}, "partner"),
        ({"span": 8}, "fit into the window"),
        ({"span": 7, "form": 4}, "fit into the window"),
        ({"middle": 4}, "in order"),
        ({"thresholds": (128,)}, "threshold"),
        ({"limit": 0}, "limit"),
    ],
)
def test_a_field_beyond_its_range_is_refused_by_name(change, cause):
    with pytest.raises(BlobError, match=cause):
        blob.unpack(blob.pack(changed(**change)))
