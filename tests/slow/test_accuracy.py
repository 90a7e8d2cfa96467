"""Accuracy on public data. Each floor lies just under the mean of three seeds.

The margins allow for another kind of processor, whose rounding changes a model as another seed would.
"""

import numpy as np
import pytest

import bitfleet

pytestmark = pytest.mark.slow

FLOORS = [
    ("watch_demo", {}, 85.3),
    ("watch_demo", {"bits": 32, "flash": "4k"}, 86.5),
    ("hapt", {}, 95.7),
    ("hapt", {"bits": 32, "flash": "2k"}, 97.0),
    ("hapt", {"bits": 32, "flash": "2k", "instructions": 100_000, "ram": "1k"}, 95.0),
    ("cwru", {"bits": 16, "flash": "2k"}, 99.8),
    ("signals/CricketX", {}, 78.0),
    ("signals/myo", {"bits": 64, "flash": "2k"}, 79.8),
    ("satellite", {"bits": 64, "flash": "4k"}, 90.3),
    ("shuttle", {"bits": 16, "flash": "1k"}, 99.9),
    ("pendigits", {"bits": 64, "flash": "4k"}, 97.3),
    ("letter", {"bits": 128, "flash": "32k"}, 96.7),
    ("usps", {"bits": 64, "flash": "12k"}, 94.2),
]


@pytest.mark.parametrize(("name", "options", "floor"), FLOORS, ids=str)
def test_accuracy_stays_above_its_floor(shared, name, options, floor, monkeypatch):
    # A model is the same on any number of cores, and whole tests keep them busier than one training's threads do.
    monkeypatch.setattr("bitfleet._edge.kernels.parallel.THREADS", 1)
    path = shared / f"{name}.npz"
    models = [bitfleet.train(path, seed=seed, **options) for seed in range(3)]
    accuracies = [100 * bitfleet.evaluate(model, path).scores.accuracy for model in models]
    assert np.mean(accuracies) >= floor, accuracies
