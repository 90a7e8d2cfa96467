"""The search seldom picks most hyperparameters, so these tests train random ones directly and measure the image."""

import numpy as np
import pytest

from bitfleet._edge import blob
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.learn import validation
from bitfleet._edge.learn.encoder.candidates import encoder_candidates
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.search.budget import min_cost
from bitfleet._edge.learn.search.task import Hyperparameters, TrainingTask
from bitfleet._edge.learn.search.trainer import Trainer


@pytest.mark.parametrize("seed", range(60))
def test_any_hyperparameters_fit_their_budget(seed):
    rng = np.random.default_rng(seed)

    def any_of(*values):
        return values[rng.integers(len(values))]

    n_classes, columns = any_of(2, 3, 4, 17, 40), any_of(1, 3, 20, 150)
    labels = np.arange(120) % n_classes
    rows = rng.standard_cauchy((120, 1, columns)) * 10 ** rng.uniform(-2, 2, columns) + labels[:, None, None]
    dataset, classes = Dataset(rows, labels), tuple(range(n_classes))
    split, options = validation.split(dataset, labels, seed), Options(bits=any_of(1, 7, 32, 200))
    unbounded = TrainingTask(classes, labels, split, options)
    candidate = encoder_candidates(dataset, labels, split, options, lambda candidates: candidates[:1])[0]
    flash = int(min_cost(unbounded, candidate).flash_bytes * any_of(1, 1.1, 2, 5, 12))
    task = TrainingTask(classes, labels, split, Options(bits=options.bits, flash_bytes=flash))
    params = Hyperparameters(
        candidate,
        options.bits,
        weight_bits=any_of(1, 2, 4, 6),
        density=any_of(0.35, 1.0),
        hyperplanes_share=any_of(0.4, 0.7),
        width=any_of(3, 4, 5),
        cell_bits=any_of(2, 3, 4),
        stump_share=any_of(0.0, 0.5, 1.0),
    )
    encoder, tables, codes = Trainer(task).train(params, np.ones(120, np.bool_), 6400)
    image = blob.image(Model(encoder, classes, Tree.from_tables(tables)))
    assert len(image) <= flash
    assert encoder.bits <= options.bits
    assert np.array_equal(blob.unpack(image).encoder.encode(rows)[0], codes)
