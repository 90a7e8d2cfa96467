"""Models and recordings for the fleet's tests, made without training."""

from dataclasses import replace

import numpy as np
from models import random_model, random_windows

from bitfleet._edge.blob import save
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.blocks import FeatureConfig, Segments, Statistics
from bitfleet._edge.learn.encoder.codebook import fit_codebook


def small_model(**options):
    """A model with 32 bits and a codebook. A window is 32 samples of 3 channels at 50 Hz, so it lasts 0.64 s."""
    model = random_model(3, config=FeatureConfig.of(Statistics(1), Segments(2)), **options)
    if model.encoder.hyperplanes is None:
        return model
    return replace(model, codebook=fit_codebook(model.encode(recordings(model).windows), model.bits, None, 1000))


def recordings(model):
    """Ten runs of 20 identical windows. The model labels all but the first two runs correctly."""
    windows = np.repeat(random_windows(model, 10), 20, axis=0)
    classes = model.classify(model.encode(windows))
    classes[:40] = (classes[:40] + 1) % len(model.classes)
    return Dataset(windows, model.labels(classes))


def saved(model, folder):
    """The paths of the model and its recordings, written to a folder."""
    data = recordings(model)
    save(model, folder / "m.bfm")
    np.savez(folder / "d.npz", X=data.windows, y=data.labels)
    return folder / "m.bfm", folder / "d.npz"
