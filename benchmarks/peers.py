"""What a user would run instead: features in floating point, then scikit-learn models under onnxruntime."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import fft
from sklearn.neural_network import MLPClassifier

from bitfleet._edge.arrays import Array, Floats, Ints
from bitfleet._edge.inference.blocks import Bands, Pairs
from bitfleet._edge.learn.encoder.front_ends import named_configs


@dataclass(frozen=True, eq=False)
class Part:
    """The training rows or the test rows of an .npz file."""

    stored: Array
    scale: Array
    """The factor from stored values to physical units."""
    indices: Ints
    """Each row's index into `classes`."""
    classes: Array

    @cached_property
    def windows(self) -> Floats:
        """The windows in physical units, shaped (windows, samples, channels)."""
        windows = (self.stored * self.scale).astype(np.float32)
        return windows if windows.ndim == 3 else windows[:, None]

    @cached_property
    def labels(self) -> Array:
        return self.classes[self.indices]


def parts(path: Path) -> tuple[Part, Part]:
    with np.load(path) as arrays:
        scale, classes = arrays.get("scale", 1.0), arrays["classes"]
        train, test = (Part(arrays[f"X_{name}"], scale, arrays[f"y_{name}"], classes) for name in ("train", "test"))
    return train, test


def float_features(windows: Floats) -> Floats:
    """A table's columns, or the usual statistics, bands and correlations of windows, in vectorised float32 NumPy."""
    if windows.shape[1] == 1:
        return windows[:, 0]
    series = np.ascontiguousarray(windows.transpose(0, 2, 1))
    (count, channels, length), mean = series.shape, series.mean(axis=2, keepdims=True)
    config = named_configs(length, channels)["usual"]
    spectrum, lag, centred, differences = config.block(Bands), config.block(Pairs).lag, series - mean, np.diff(series)
    mean_difference = differences.mean(axis=2, keepdims=True)
    per_channel = [
        _statistics(series, mean, centred),
        _statistics(differences, mean_difference, differences - mean_difference),
    ]
    magnitudes = np.abs(fft.rfft(centred * np.hanning(length).astype(np.float32), spectrum.size))
    per_channel.append(np.log(np.add.reduceat(magnitudes, spectrum.edges[:-1], axis=2) + 1e-6))
    columns = [np.concatenate(per_channel, axis=2).reshape(count, -1)]
    if lag:
        normalised, (a, b) = centred / np.exp(per_channel[0][..., 3:4]), np.triu_indices(channels, 1)
        correlations, lagged = (
            normalised @ normalised.swapaxes(1, 2),
            normalised[..., :-lag] @ normalised[..., lag:].swapaxes(1, 2),
        )
        columns += [correlations[:, a, b], lagged[:, a, b] - lagged[:, b, a]]
    return np.hstack(columns)


def _statistics(series: Floats, mean: Floats, centred: Floats) -> Floats:
    magnitudes, energy = np.abs(centred), np.einsum("wct,wct->wc", centred, centred) + 1e-12
    log_rms, skew = np.log(energy) / 2, np.einsum("wct,wct->wc", centred, magnitudes) / energy
    flatness = np.log(magnitudes.sum(axis=2) + 1e-6) - log_rms
    return np.stack([mean[..., 0], series.min(axis=2), series.max(axis=2), log_rms, flatness, skew], axis=2)


def standardiser(features: Floats) -> Callable[[Floats], Floats]:
    """A function that standardises features. Hundreds of columns of one kind, such as pixels, share one scale."""
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 1e-6
    if features.shape[1] > 200 and np.ptp(features.min(axis=0)) < deviation.mean():
        deviation = deviation.mean()
    return lambda rows: (rows - mean) / deviation


def fit_mlp(features: Floats, labels: Array, hidden: tuple[int, ...]) -> MLPClassifier:
    """Train for about the same number of steps on any size of data. No hyperparameter is tuned on the test rows."""
    epochs = int(np.clip(1_200_000 // len(labels), 20, 300))
    network = MLPClassifier(hidden, alpha=0.01, learning_rate_init=0.003, max_iter=epochs, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return network.fit(features, labels)


def onnx_runner(estimator: Any) -> Callable[[Floats], Array]:
    """A function that predicts the estimator's labels with onnxruntime, on one thread."""
    import onnxruntime
    from skl2onnx import to_onnx

    example = np.zeros((1, estimator.n_features_in_), np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    graph = to_onnx(estimator, example, options={"zipmap": False}).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options)
    input_name, output_names = session.get_inputs()[0].name, [session.get_outputs()[0].name]
    return lambda rows: session.run(output_names, {input_name: rows})[0]
