"""Summarising the training windows for `bitfleet check-sensor`."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from bitfleet._edge.arrays import Array, Floats, Ints
from bitfleet._edge.evaluation.channel_check import flat_windows, rails
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.moments import MIN_WINDOW, TINY, Moments, measure
from bitfleet._edge.evaluation.profile import MAX_PROTOTYPES, Profile
from bitfleet._edge.evaluation.sensors import sensor_numbers
from bitfleet._edge.evaluation.wiring import Wirings
from bitfleet._edge.evaluation.wiring_search import WiringSearch

_MAX_WINDOWS, _MAX_VALUES = 1500, 2_000_000
_WINDOWS_PER_CLUSTER = 20
_MAX_PROTOTYPE_CHANNELS = 512  # with many channels there are fewer prototypes, so that the profile stays small
_PRIOR_WINDOWS = 10  # a cluster's spread is drawn towards that of all clusters, as if by this many windows
_HELD_OUT_WINDOWS = 100
_MAX_SYMMETRY_LOSS = 1.5  # of log likelihood, in a held-out window


def fit_profile(dataset: Dataset) -> Profile | None:
    """The profile of labelled windows. None for a table, or for windows that are too few or too short."""
    _, window, n_channels = dataset.windows.shape
    if window < MIN_WINDOW or dataset.labels is None or len(dataset) < 4:
        return None
    # A rare class is sampled about as often as a frequent one.
    _, classes, sizes = np.unique(dataset.labels, return_inverse=True, return_counts=True)
    order = np.argsort(np.random.default_rng(0).random(len(dataset)) * sizes[classes], kind="stable")
    sample = order[: min(_MAX_WINDOWS, max(_MAX_VALUES // (window * n_channels), _WINDOWS_PER_CLUSTER))]
    windows, labels = dataset.windows[sample], dataset.labels[sample]
    groups = np.zeros_like(sample) if dataset.groups is None else _indices(dataset.groups[sample])

    sensors = sensor_numbers(dataset.channels, n_channels)
    squares = np.bincount(sensors, np.einsum("wsc,wsc->c", windows, windows, dtype=np.float64)) / windows[..., 0].size
    units = np.where(squares > TINY, np.sqrt(squares), 1)[sensors]
    flat, clipped = flat_windows(windows).mean(axis=0), _most_clipped(windows, groups * len(sizes) + classes[sample])
    clipped = np.max(clipped * (sensors[:, None] == sensors), axis=1)
    moments = measure(windows / units)
    blank = Profile(
        sensors, units, flat, clipped, moments, np.empty(0), (), np.empty(0, np.int64), not (windows % 1).any()
    )
    halves = groups % 2 if groups.any() else np.arange(len(sample)) % 2
    return replace(_clustered(blank, moments, labels), symmetries=_symmetries(blank, moments, labels, halves))


def _indices(values: Array) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def _most_clipped(windows: Floats, parts: Ints) -> Floats:
    """The most that each channel was clipped in one class on one board, since each board has rails of its own."""
    return np.asarray(np.max([rails(windows[parts == part])[0] for part in np.unique(parts)], axis=0))


def _clustered(profile: Profile, moments: Moments, labels: Array) -> Profile:
    descriptors, clusters = profile.describe(moments), [np.arange(len(labels))]
    limits = MAX_PROTOTYPES, len(labels) // _WINDOWS_PER_CLUSTER, _MAX_PROTOTYPE_CHANNELS // len(profile.units)
    if min(limits) > 1:
        numbers = fcluster(ward(descriptors / (descriptors.std(axis=0) + 0.2)), min(limits), "maxclust")
        clusters = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
    prototypes = Moments(*(np.array([moment[rows].mean(axis=0) for rows in clusters]) for moment in moments))
    centres, counts = profile.describe(prototypes), np.array([[len(rows)] for rows in clusters])
    errors = np.array([((descriptors[rows] - at) ** 2).sum(axis=0) for rows, at in zip(clusters, centres, strict=True)])
    return replace(
        profile,
        prototypes=prototypes,
        spreads=np.sqrt((errors + _PRIOR_WINDOWS * np.median(errors / counts, axis=0)) / (counts + _PRIOR_WINDOWS)),
        labels=tuple(str(Counter(labels[rows].tolist()).most_common(1)[0][0]) for rows in clusters),
    )


def _symmetries(profile: Profile, moments: Moments, labels: Array, halves: Ints) -> Ints:
    """The axis maps under which each half of the subjects looks as much like the other half as it did."""
    losses = []
    for half in halves == 0, halves == 1:
        other = _clustered(replace(profile, units=np.ones_like(profile.units)), moments.take(~half), labels[~half])
        search = WiringSearch(other, moments.take(np.flatnonzero(half)[:_HELD_OUT_WINDOWS]))
        mapped = search.moves(search.none, "axes")
        evidence = search.evidence(Wirings.joined([search.none, mapped]))
        losses.append(evidence[0] - evidence[1:])
    is_symmetry = (np.mean(losses, axis=0) < _MAX_SYMMETRY_LOSS) & (mapped.maps != search.none.maps).any(axis=1)
    return np.asarray(mapped.maps[is_symmetry])
