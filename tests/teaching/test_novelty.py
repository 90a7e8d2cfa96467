from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import random_model

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.inference.novelty import Exemplars
from bitfleet._edge.learn.incremental.exemplars import assign_folds, choose_exemplars


def plain_distances(exemplars, codes):
    """The formula of docs/teaching.md: a code's negative log-likelihood (NLL) relative to the exemplars' mean."""
    stored, queries = (np.unpackbits(packed, axis=1, bitorder="little") for packed in (exemplars.codes, codes))
    weights = np.where(np.arange(stored.shape[1]) < exemplars.class_bits, 5 / max(exemplars.class_bits, 5), 1)
    distances = []
    for label, teaching_round in set(zip(exemplars.labels, exemplars.rounds, strict=True)):
        profile = stored[(exemplars.labels == label) & (exemplars.rounds == teaching_round)]
        shares = (profile.sum(axis=0) + 0.5) / (len(profile) + 1)
        probabilities = 0.003 + 0.994 * shares
        query_nll, mean_nll = (
            3 - (bits * np.log(probabilities) + (1 - bits) * np.log(1 - probabilities)) @ weights
            for bits in (queries, shares)
        )
        distances.append(query_nll / mean_nll)
    return np.min(distances, axis=0)


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 60))
def test_packed_exemplars_give_the_distances_of_the_formula(seed, size, count):
    rng = np.random.default_rng(seed)
    stored, queries = rng.integers(256, size=(2, count, size), dtype=np.uint8)
    labels, rounds = rng.integers(4, size=(2, count))
    exemplars = Exemplars(stored, labels, 2.0, class_bits=int(rng.integers(8 * size)), rounds=rounds)
    model = blob.unpack(blob.pack(replace(random_model(bits=8 * size), exemplars=exemplars)))
    assert 2 * model.novelty(queries) == pytest.approx(plain_distances(exemplars, queries), rel=1e-4)


def test_the_novelty_of_features_is_the_distance_to_the_nearest_exemplar():
    stored, queries = np.random.default_rng(0).integers(-1023, 1024, (2, 70, 11)).astype("<i2")
    exemplars = Exemplars(stored.view(np.uint8), np.zeros(70, int), 1.0, of_features=True)
    nearest = np.linalg.norm(queries[:, None].astype(float) - stored, axis=2).min(axis=1)
    assert exemplars.distances(queries.view(np.uint8)) == pytest.approx(nearest, rel=1e-5)


def test_new_people_are_familiar(model, unseen):
    assert np.mean(model.novelty(model.encode(unseen.windows)) > 1) < 0.05


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_a_model_of_one_class_keeps_to_its_false_alarm_rate(rate):
    rng = np.random.default_rng(0)
    healthy = rng.normal(size=(7000, 12)) @ rng.normal(size=(12, 12))
    model = bitfleet.train(healthy[:3000], labels=["healthy"] * 3000, false_alarms=rate)
    assert 0.3 * rate < np.mean(model.predict(healthy[3000:]) == "unknown") < 1.8 * rate
    assert np.mean(model.predict(3 * healthy[3000:]) == "unknown") > 0.9


def test_one_outlier_device_does_not_make_noise_familiar():
    rng, encoder = np.random.default_rng(0), random_model(bits=64).encoder
    labels, groups = np.arange(2000) % 2, np.arange(2000) // 80
    flips = rng.random((2000, 64)) < np.where(groups == 0, 0.5, 0.05)[:, None]
    codes, noise = np.packbits(flips ^ labels[:, None], axis=1), rng.integers(256, size=(200, 8), dtype=np.uint8)
    default, strict = (choose_exemplars(encoder, codes, labels, groups, false_alarms=rate) for rate in (0.01, 0.005))
    assert np.mean(default.novelty(noise) > 1) > 0.85
    assert np.mean(default.novelty(codes[80:]) > 1) == 0
    assert default.false_alarms == pytest.approx(0.04, abs=0.005)
    assert np.mean(strict.novelty(codes) > 1) <= strict.false_alarms == 0.005


def test_folds_keep_a_device_whole_unless_it_has_a_class_to_itself():
    labels, groups = np.repeat([0, 0, 1], 4), np.repeat(["a", "b", "b"], 4)
    assert assign_folds(labels, groups, 2).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 1, 1]


def test_the_distance_of_projections_is_that_of_the_formula(model, unseen):
    exemplars, codes = model.exemplars, model.encode(unseen.windows)
    (signs, values), (query_signs, queries) = (
        np.split(model.embedding(each).astype(float), [exemplars.class_bits], axis=1)
        for each in (exemplars.codes, codes)
    )
    members = [exemplars.labels == label for label in range(len(model.classes))]
    pooled = sum(np.cov(values[rows].T, bias=True) * rows.mean() for rows in members)
    distances = []
    for rows, radius in zip(members, exemplars.radii, strict=True):
        covariance = 0.4 * np.cov(values[rows].T, bias=True) + 0.6 * pooled + 0.1 * np.eye(len(pooled))
        centred, ones = queries - values[rows].mean(axis=0), 0.02 + 0.96 * (signs[rows] > 0).mean(axis=0)
        nll = -np.log(np.where(query_signs > 0, ones, 1 - ones)).sum(axis=1)
        squares = (centred * np.linalg.solve(covariance, centred.T).T).sum(axis=1) + 0.8 * nll
        distances.append(np.sqrt(squares / len(pooled)) / radius)
    assert exemplars.distances(codes) == pytest.approx(np.min(distances, axis=0), rel=1e-3)
