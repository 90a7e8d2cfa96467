"""A device's encoder as a scikit-learn transformer."""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from bitfleet._edge.arrays import Array
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.tables import MAX_CLASSES
from bitfleet._edge.learn import validation
from bitfleet._edge.learn.encoder.candidates import encoder_candidates
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.search.budget import affordable
from bitfleet._edge.learn.search.space import initial_hyperparameters
from bitfleet._edge.learn.search.task import TrainingTask
from bitfleet._edge.learn.search.trainer import Trainer, agnostic_encoder

_MAX_SECONDS = 4  # on one core


class SignEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Transform rows or windows into sign bits, with the integer front end and hyperplanes that a device runs.

    This is the encoder of `bitfleet.train` with its initial hyperparameters, and without the search for better ones.

    Parameters
    ----------
    bits : int, default=64
        The number of hyperplanes, each of which gives one output column.
    sensing : {"learned", "random", "gaussian"}, default="learned"
        Learned hyperplanes separate the classes of y; without y they bound the data in X. Random ones are dithered
        and act on standardised features. Gaussian ones are Molitor et al.'s sign(Ax) on the raw input.
    landmarks : int, default=0
        If not 0, the hyperplanes act on the distances to this many training rows (Molitor et al., section 4.3).
    random_state : int, RandomState instance or None, default=None

    Attributes
    ----------
    encoder_ : Encoder
        The fitted encoder.
    """

    encoder_: Encoder

    def __init__(
        self,
        bits: int = 64,
        *,
        sensing: Literal["learned", "random", "gaussian"] = "learned",
        landmarks: int = 0,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.bits = bits
        self.sensing = sensing
        self.landmarks = landmarks
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Fit to X, of shape (n_rows, n_features) or (n_windows, n_samples, n_channels).

        `groups` gives each row's subject or device. Whole groups are held out while the front end is chosen.
        """
        if self.sensing not in ("learned", "random", "gaussian"):
            raise BitfleetError(f"sensing must be learned, random or gaussian, not {self.sensing!r}")
        seed = check_random_state(self.random_state).randint(1 << 31)
        options = Options(bits=self.bits, sensing=self.sensing, landmarks=self.landmarks, seed=seed)
        windows = self._windows(X, reset=True)
        check_consistent_length(windows, y, groups)
        targets = np.zeros(len(windows), np.int64) if y is None else np.asarray(y).ravel()
        if targets.dtype.kind == "f":
            check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) > MAX_CLASSES:
            raise BitfleetError(f"an encoder learns from at most {MAX_CLASSES} classes, and y has {len(classes)}")
        dataset = Dataset(windows, labels, None if groups is None else np.asarray(groups))
        split, all_rows = validation.split(dataset, labels, seed), np.ones(len(labels), np.bool_)
        task = TrainingTask(tuple(range(len(classes))), labels, split, options)
        with threadpool_limits(1):
            params = initial_hyperparameters(
                task, encoder_candidates(dataset, labels, split, options, partial(affordable, task))
            )
            if not task.learns_hyperplanes(params.candidate):
                self.encoder_ = params.candidate.encoder
            elif len(classes) == 1:
                self.encoder_ = agnostic_encoder(task, params, all_rows)[0]
            else:
                trainer = Trainer(task)
                self.encoder_ = trainer.train(params, all_rows, trainer.sample_count(params, _MAX_SECONDS))[0]
        self._n_features_out = self.encoder_.bits
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The sign bits as 0 and 1, of shape (n_rows, bits).

        `np.packbits(..., axis=1, bitorder="little")` turns them into the codes that a device sends.
        """
        check_is_fitted(self)
        codes, _ = self.encoder_.encode(self._windows(X, reset=False))
        return np.unpackbits(codes, axis=1, count=self.encoder_.bits, bitorder="little")

    def _windows(self, X: ArrayLike, *, reset: bool) -> Array:
        values: Array = validate_data(self, X, dtype=[np.float64, np.float32], allow_nd=True, reset=reset)
        if values.ndim > 3:
            raise BitfleetError(f"X must be (rows, columns) or (windows, samples, channels), not {values.shape}")
        return values[:, None] if values.ndim == 2 else values
