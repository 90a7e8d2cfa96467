"""Accuracy as a function of the number of bits, for the training report."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from bitfleet._edge import blob
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.kernels.parallel import parallel_map
from bitfleet._edge.learn.search.trainer import Trainer
from bitfleet._edge.learn.training import Training

_BITS_FACTORS = 1 / 8, 1 / 4, 1 / 2, 1, 2  # multiples of the model's number of bits
_MAX_BITS = 1024
_SECONDS_PER_POINT = 3  # on one core


def bits_curve(training: Training) -> list[tuple[int, int, float]]:
    """Retrain tuned tables with several numbers of bits, keeping the model's other hyperparameters.

    Returns (bits, image bytes, held-out accuracy) for each. The list is empty if the hyperplanes were not learnt, or if
    no row was held out.
    """
    task, split = training.task, training.split
    if training.scores is None or not task.learns_hyperplanes(training.params.candidate):
        return []
    folds = np.unique(split.folds[training.held_out])

    def retrained(bits: int) -> tuple[int, int, float]:
        options = replace(task.options, method="tuned", plan="auto", compact=False, bits=bits)
        trainer = Trainer(replace(task, options=options, sensor_check=None))
        params = replace(training.params, bits=bits)
        n_samples, n_correct = trainer.sample_count(params, _SECONDS_PER_POINT / len(folds)), 0
        for fold in folds:
            encoder, tables, codes = trainer.train(params, split.training(fold), n_samples)
            image, held_out = blob.image(Model(encoder, task.classes, Tree.from_tables(tables))), split.held_out(fold)
            n_correct += int((blob.unpack(image).classify(codes[held_out]) == task.labels[held_out]).sum())
        return encoder.bits, len(image), n_correct / len(training.held_out)

    bit_counts = {min(max(int(training.model.bits * factor), 1), _MAX_BITS) for factor in _BITS_FACTORS}
    with threadpool_limits(1):
        points = parallel_map(retrained, sorted(bit_counts))
    return sorted({point[0]: point for point in points}.values())  # a flash budget can make two points' bits equal
