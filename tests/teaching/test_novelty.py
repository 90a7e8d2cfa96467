from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import random_model

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.inference.novelty import Exemplars, SwappedCodes
from bitfleet._edge.inference.projections import Projections
from bitfleet._edge.learn.incremental.exemplars import Encoded, assign_folds, choose_exemplars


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
    default, strict = (
        choose_exemplars(Encoded(encoder, codes), labels, groups, false_alarms=rate) for rate in (0.01, 0.005)
    )
    assert np.mean(default.novelty(noise) > 1) > 0.85
    assert np.mean(default.novelty(codes[80:]) > 1) == 0
    assert default.false_alarms == pytest.approx(0.04, abs=0.005)
    assert np.mean(strict.novelty(codes) > 1) <= strict.false_alarms == 0.005


def test_folds_keep_a_device_whole_unless_it_has_a_class_to_itself():
    labels, groups = np.repeat([0, 0, 1], 4), np.repeat(["a", "b", "b"], 4)
    assert assign_folds(labels, groups, 2).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 1, 1]


def gaussian_distances(model, stored, groups, codes, *, is_trained):
    """The formula of docs/teaching.md for codes with projections."""
    (signs, values), (query_signs, queries) = (
        np.split(model.embedding(each).astype(float), [model.encoder.sign_bits], axis=1) for each in (stored, codes)
    )
    members = [groups == group for group in np.unique(groups)]
    pooled = sum(np.cov(values[rows].T, bias=True) * rows.mean() for rows in members)
    squares, typical = [], []
    for rows in members:
        share = max(20 / (20 + rows.sum()), 0.6 * is_trained)
        covariance = (1 - share) * np.cov(values[rows].T, bias=True) + share * pooled + 0.1 * np.eye(len(pooled))
        centred = queries - values[rows].mean(axis=0)
        shares = ((signs[rows] > 0).sum(axis=0) + 0.5) / (rows.sum() + 1)
        ones = 0.003 + 0.994 * shares
        nll = -np.log(np.where(query_signs > 0, ones, 1 - ones)).sum(axis=1)
        squares.append((centred * np.linalg.solve(covariance, centred.T).T).sum(axis=1) + nll)
        entropy = -(shares @ np.log(ones) + (1 - shares) @ np.log(1 - ones))
        typical.append(np.trace(np.linalg.solve(covariance, np.cov(values[rows].T, bias=True))) + entropy)
    radii = (np.array(typical) / np.mean(typical)) ** (0.25 * is_trained)
    return np.min(np.sqrt(np.array(squares) / len(pooled)) / radii[:, None], axis=0)


def test_the_distance_of_projections_is_that_of_the_formula(model, unseen):
    exemplars, (swapped, clusters, ratio) = model.exemplars, model.exemplars.swapped
    codes = model.encode(np.r_[unseen.windows, unseen.windows[..., [1, 0, 2, 3, 4, 5]]])
    distances = gaussian_distances(model, exemplars.codes, exemplars.labels, codes, is_trained=True)
    ratios = distances / gaussian_distances(model, swapped, clusters, codes, is_trained=False) / ratio
    assert exemplars.distances(codes) == pytest.approx(distances * np.clip(ratios**4, 1, 4), rel=1e-3)


@pytest.mark.parametrize(("turned", "uses_swaps"), [(0, True), (1, False)])
def test_swapped_codes_are_not_used_if_a_sound_device_resembles_them(turned, uses_swaps):
    rng, projections = np.random.default_rng(0), Projections(np.eye(9, dtype=int), np.zeros(1), np.ones((9, 7)))
    encoder = replace(random_model(bits=8).encoder, projections=projections)
    labels, groups = np.arange(1000) % 2, np.arange(1000) // 100

    def codes_around(means):
        values = np.rint(means[:, None] + rng.normal(0, 0.5, (len(means), 9))).clip(0, 7).astype(int)
        bits = (values ^ values >> 1)[..., None] >> np.arange(3) & 1
        return np.packbits(np.pad(bits.reshape(len(means), -1), ((0, 0), (8, 0))), axis=1, bitorder="little")

    codes, swapped = codes_around(np.where(groups < turned, 5, labels + 1)), codes_around(np.full(200, 5))
    encoded = Encoded(encoder, codes, SwappedCodes(swapped, np.zeros(200, int)))
    exemplars = choose_exemplars(encoded, labels, groups, false_alarms=0.005)
    assert (exemplars.swapped is not None) == uses_swaps
    assert np.mean(exemplars.novelty(swapped) > 1) == pytest.approx(float(uses_swaps), abs=0.05)


def test_teaching_a_steady_class_leaves_the_others_as_familiar_as_they_were(model, unseen, shaking):
    codes, steady = model.encode(unseen.windows), model.encode(shaking[:1]).repeat(2000, axis=0)
    taught = bitfleet.teach(model, steady, labels=["steady"] * 2000).model
    assert np.median(taught.novelty(codes) / model.novelty(codes)) == pytest.approx(1, abs=0.01)
