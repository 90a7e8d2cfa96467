"""Small labelled data sets that train in about a second. Each is a pair of windows and labels."""

import numpy as np


def blobs(rows=120, classes=3, columns=6, seed=0, separation=4.0):
    """Gaussian clusters, one for each class. The centres are the same for every seed."""
    centres = np.random.default_rng(99).normal(size=(classes, columns))
    centres *= separation / np.linalg.norm(centres, axis=1, keepdims=True)
    labels = np.arange(rows) % classes
    return centres[labels] + np.random.default_rng(seed).normal(size=(rows, columns)) / 2, labels


def tones(rows=90, window=100, channels=2, seed=0):
    """Classes that differ only in frequency, with random phase and amplitude."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 3
    phases = np.arange(window)[:, None] * np.array([0.3, 0.8, 2.0])[labels, None, None]
    waves = np.sin(phases + rng.uniform(0, 7, (rows, 1, channels))) * rng.uniform(0.7, 1.4, (rows, 1, 1))
    return waves + rng.normal(0, 0.2, waves.shape), labels


def bumps(rows=90, window=77, seed=0):
    """Classes that differ only in the time of a peak."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 3
    peaks = window * (0.25 + 0.25 * labels + rng.normal(0, 0.02, rows))
    waves = np.exp(-(((np.arange(window) - peaks[:, None]) / 4) ** 2))[..., None]
    return waves + rng.normal(0, 0.1, waves.shape), labels


def accuracy(model, job):
    windows, labels = job
    return (model.predict(windows) == labels).mean()


def ramps(rows=90, window=160, seed=0):
    """Classes that differ only in the shape of a short event, which is anywhere: two are each other's mirror image."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 3
    rise, waves = np.linspace(0, 1, 20), rng.normal(0, 0.1, (rows, window, 1))
    shapes = np.array([rise, rise[::-1], np.r_[rise[::2], rise[::-2]]])
    for wave, label in zip(waves, labels, strict=True):
        start = rng.integers(window - 20)
        wave[start : start + 20, 0] += shapes[label]
    return waves, labels
