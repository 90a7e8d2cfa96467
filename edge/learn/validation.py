"""Cross-validation: splitting rows into folds, and comparing the errors on those that were held out.

Related rows are held out together, because a deployed model meets new subjects and new recordings.
"""

from dataclasses import dataclass, replace

import numpy as np

from bitfleet._edge.arrays import Array, Flags, Floats, Ints
from bitfleet._edge.evaluation.dataset import MIN_VALIDATED_SHARE, Dataset, Unit
from bitfleet._edge.learn.class_balance import ranks

FOLDS = 4
_NEVER_HELD_OUT = -1
# The rows of tabular data are separate cases that may resemble their neighbours, so their stretches can be short.
_TABULAR_STRETCHES = 64  # for each class
# A healthy machine is often logged in one mode after another, and no fold may take a whole mode.
_ONE_CLASS_STRETCHES = 16
_MIN_RUN_ROWS = 20  # on average, for the rows to count as a log rather than as examples
_MAX_AUTOCORRELATION = 0.7


@dataclass(frozen=True, eq=False)
class Split:
    """An assignment of rows to cross-validation folds. Its length is the number of folds."""

    folds: Ints
    """The fold of each row. It is -1 for a row that is never held out, because training would then lack its class."""
    unit: Unit
    """What is held out whole. "stretches" are parts of one unbroken run, and "examples" are single rows."""
    recordings: Ints | None = None
    overlap: int = 0
    """How many windows on either side share samples with a window of the same recording."""
    originals: Ints | None = None
    """For each row, the first that is equal to it, if any row is a copy."""

    def __len__(self) -> int:
        return int(self.folds.max()) + 1

    def held_out(self, fold: int) -> Flags:
        in_fold: Flags = self.folds == fold
        return in_fold

    def training(self, fold: int) -> Flags:
        """The rows to train on: those that are outside the fold, and neither overlap nor repeat a row inside it."""
        held_out = self.held_out(fold)
        usable = ~held_out
        if self.recordings is not None:
            for gap in range(1, self.overlap + 1):
                same_recording = self.recordings[gap:] == self.recordings[:-gap]
                usable[gap:] &= ~(held_out[:-gap] & same_recording)
                usable[:-gap] &= ~(held_out[gap:] & same_recording)
        if self.originals is not None:
            usable &= ~np.isin(self.originals, self.originals[held_out])
        return usable


def split(dataset: Dataset, labels: Ints, seed: int) -> Split:
    """Split by the largest unit with which most classes can be validated: groups, recordings, or else smaller parts."""
    originals = dataset.originals()
    runs = _dependent_runs(dataset, labels) if dataset.recordings is None else None
    units: list[tuple[Unit, Array | None]] = [
        (dataset.group_unit, dataset.groups),
        (dataset.recording_unit, dataset.recordings),
        ("runs", runs),
    ]
    for unit, unit_ids in units:
        if unit_ids is not None:
            proposed = Split(_stratified_group_folds(unit_ids, labels, seed), unit, originals=originals)
            by_unit = _keeping_every_class(proposed, labels)
            if len(np.unique(labels[by_unit.folds != _NEVER_HELD_OUT])) > MIN_VALIDATED_SHARE * (labels.max() + 1):
                return by_unit
    overlap = -(-dataset.windows.shape[1] // dataset.hop) - 1 if dataset.hop else 0
    stretches = _TABULAR_STRETCHES if dataset.windows.shape[1] == 1 else FOLDS if labels.any() else _ONE_CLASS_STRETCHES
    if originals is None:
        folds = _stretch_folds(labels, stretches)
    else:
        distinct, copy_of = np.unique(originals, return_inverse=True)
        folds = _stretch_folds(labels[distinct], stretches)[copy_of]
    unit = "examples" if runs is None and dataset.recordings is None else "stretches"
    return _keeping_every_class(Split(folds, unit, dataset.recordings, overlap, originals), labels)


def _dependent_runs(dataset: Dataset, labels: Ints) -> Ints | None:
    """Number the runs of one label, if they are long and a row resembles the one before it, as in a log.

    Independent examples that are merely sorted by class have no such autocorrelation.
    """
    starts = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])
    if len(labels) < _MIN_RUN_ROWS * len(starts):
        return None
    lengths = np.diff(starts, append=len(labels))
    runs = np.repeat(np.arange(len(starts)), lengths)
    for channel in range(dataset.windows.shape[2]):
        means = dataset.windows[:, :, channel].mean(axis=1, dtype=np.float64)
        residuals = means - (np.add.reduceat(means, starts) / lengths)[runs]
        if residuals[1:] @ residuals[:-1] > _MAX_AUTOCORRELATION * residuals @ residuals + 1e-12 * means @ means:
            return runs
    return None


def _stratified_group_folds(groups: Array, labels: Ints, seed: int) -> Ints:
    """Assign whole groups to the folds in turn, ordered by their first label, so that each fold gets a mix."""
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first_rows)), labels[first_rows]))
    folds: Ints = (np.argsort(order) % FOLDS)[group_indices]
    return folds


def _stretch_folds(labels: Ints, stretches_per_class: int) -> Ints:
    """Cut each class into stretches of consecutive rows, and assign those to the folds in turn."""
    class_sizes = np.bincount(labels)[labels]
    folds: Ints = (ranks(labels) * np.minimum(stretches_per_class, class_sizes) // class_sizes + labels) % FOLDS
    return folds


def _keeping_every_class(proposed: Split, labels: Ints) -> Split:
    """The split, changed so that no row is held out if its class would then be missing from the training rows."""
    folds = proposed.folds.copy()
    for fold in range(len(proposed)):
        folds[proposed.held_out(fold) & ~np.isin(labels, labels[proposed.training(fold)])] = _NEVER_HELD_OUT
    remaining_folds = np.unique(folds[folds != _NEVER_HELD_OUT])
    renumbered = np.where(folds == _NEVER_HELD_OUT, _NEVER_HELD_OUT, np.searchsorted(remaining_folds, folds))
    return replace(proposed, folds=renumbered)


def brier(probabilities: Floats, labels: Ints) -> Floats:
    """Each row's Brier score: the squared error of its probabilities. It tracks accuracy, with less noise."""
    errors: Floats = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(labels)), labels] + 1
    return errors


def significantly_lower(errors: Floats, baseline: Floats, max_ratio: float) -> bool:
    """A paired test: whether the mean error is under `max_ratio` of the baseline's, and lower by a standard error."""
    gains = baseline - errors
    return bool(errors.mean() < max_ratio * baseline.mean() and gains.mean() > gains.std() / np.sqrt(len(gains)))
