"""The rules by which windows become a state. Each letter of a stream is one window's label."""

from dataclasses import replace

import numpy as np
import pytest
from models import random_model

from bitfleet._edge import blob
from bitfleet._edge.errors import BlobError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.smoothing import LabelRule, Smoother, Smoothing, follow_clock
from bitfleet._edge.evaluation.state_filter import LAPSED
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.durations import Duration
from bitfleet._edge.learn.durations import fit_durations

CLASSES = "abcdef"
LONG = dict.fromkeys(CLASSES, Duration(100, 4))


def model_with(durations=LONG, hop=32, classes=CLASSES):
    model = random_model(classes=classes, rate_hz=32.0)  # a window lasts one second
    encoder = replace(model.encoder, signal=replace(model.encoder.signal, hop=hop))
    return replace(model, encoder=encoder, durations=durations)


def scores_of(stream, confidence=0.999, n_classes=6):
    """The rest of each window's probability goes to "a", or from "a" to "b". "?" is far from every class."""
    indices = np.array([max(CLASSES.find(letter), 0) for letter in stream])
    probabilities = np.zeros((len(stream), n_classes))
    probabilities[np.arange(len(stream)), np.where(indices == 0, 1 % n_classes, 0)] = 1 - np.asarray(confidence)
    probabilities[np.arange(len(stream)), indices] += confidence
    return WindowScores(indices, probabilities, np.array([3.0 if letter == "?" else 0.4 for letter in stream]))


def states(stream, confidence=0.999, *, model=None, times=None, labels_only=False, **settings):
    model = model or model_with()
    smoother = Smoother(model, Smoothing(**settings), model.classes if labels_only else None)
    scores = scores_of(stream, confidence, len(model.classes))
    if labels_only:
        scores = WindowScores.of_labels(scores.indices, len(model.classes))
    times = np.arange(len(stream)) * model.encoder.signal.hop / 32 if times is None else times
    return "".join([*model.classes, "?", "-"][index] for index in smoother.replay(scores, times))


@pytest.mark.parametrize("classes", ["ab", CLASSES])
@pytest.mark.parametrize("durations", [LONG, {}, dict.fromkeys(CLASSES, Duration(4, 4))])
@pytest.mark.parametrize("age", [5, 100, 1000])
def test_one_window_changes_nothing_and_two_clear_ones_do(classes, durations, age):
    model = model_with(durations, classes=classes)
    assert set(states("a" * age + "baaaa", 1.0, model=model)) == {"-", "a"}
    assert states("a" * age + "bb", model=model)[-3:] == "aab"


def test_a_class_of_unknown_duration_needs_less_evidence_than_one_that_lasts():
    assert states("aaaaabb", 0.99, model=model_with({}))[-1] == "b"
    assert states("aaaaabb", 0.99)[-1] == "a"


def test_a_change_is_believed_sooner_once_the_state_has_lasted_its_usual_time():
    model = model_with(classes="ab")
    assert [states("a" * age + "bb", 0.99, model=model)[-1] for age in (10, 110)] == ["a", "b"]


def test_one_clear_window_of_a_brief_class_fires_each_time():
    model = model_with(LONG | {"f": Duration(1, 4)})
    assert states("aaaafafaaa", 0.85, model=model) == "-aaafafaaa"
    assert states("aaaafaaaaa", 0.7, model=model).strip("-") == "a" * 9


def test_a_doubtful_label_wins_by_its_fifth_window_in_a_row():
    assert states("aaaaaabbbbb", [0.999] * 6 + [0.51] * 5)[-5:] == "aaaab"


def test_a_doubtful_label_wins_by_its_third_window_while_no_class_is_the_state():
    assert states("bbb????ccc", 0.51) == "--bbb????c"


def test_going_back_to_the_previous_class_takes_more_evidence():
    assert states("ccccccaaaaaabb")[-1] == "b"
    assert states("bbbbbbaaaaaabbb")[-2:] == "ab"


@pytest.mark.parametrize("settings", [{}, {"windows": 5}, {"labels_only": True}])
def test_a_state_lapses_while_other_labels_rotate(settings):
    after = states("a" * 10 + "bcdef" * 3, [0.999] * 10 + [0.7] * 15, **settings)[10:]
    assert (after[:5], "a" in after[-1]) == ("aaaaa", False)
    assert states("a" * 10 + "abacadaeaf" * 20, **settings)[10:] == "a" * 200


@pytest.mark.parametrize("windows", [None, 5])
def test_unknown_has_lapsed_only_while_its_windows_are_familiar(windows):
    smoother, stream = Smoother(model_with(), Smoothing(windows)), "a" * 5 + ("bcdef" * 4 + "?" * 5) * 2 + "a" * 5
    scores, count = scores_of(stream, [0.999 if letter == "a" else 1 for letter in stream]), len(stream)
    changes = smoother.update([smoother.start()], [0, 0, count, count, False], np.arange(count), scores)[1]
    assert changes[:, 2].tolist() == [0, LAPSED, 6, LAPSED, 6, 0]


def test_a_state_lapses_when_the_windows_say_nothing():
    indices = np.r_[np.zeros(10, int), np.arange(400) % 6]
    probabilities = np.r_[np.eye(6)[indices[:10]], np.full((400, 6), 1 / 6)]
    assert Smoother(model_with(), Smoothing()).replay(WindowScores(indices, probabilities), np.arange(410.0))[-1] == 6


@pytest.mark.parametrize("classes", ["a", CLASSES])
def test_three_unfamiliar_windows_give_unknown_and_two_do_not(classes):
    model = model_with(dict.fromkeys(CLASSES, Duration(1, 4)) if classes == "a" else LONG, classes=classes)
    assert states("aaaa??aaaaaa?????aaa", model=model) == "-aaaaaaaaaaaaa?????a"


def test_three_labels_that_a_device_chose_change_the_state_or_one_of_a_brief_class():
    model = model_with(LONG | {"f": Duration(1, 4)})
    assert states("aaaabbaaaaacccfc", model=model, labels_only=True) == "-aaaaaaaaaaaacfc"


@pytest.mark.parametrize("durations", [LONG, {}])
def test_overlapping_windows_share_their_evidence(durations):
    model = model_with(durations, hop=2)  # one glitch spoils sixteen windows, and a change is clear within them
    assert "b" not in states("a" * 64 + "b" * 8 + "a" * 64, 1.0, model=model)
    assert "?" not in states("a" * 64 + "?" * 16 + "a" * 64, model=model)
    assert states("a" * 64 + "b" * 20, model=model)[-1] == "b"


def test_evidence_does_not_add_up_across_a_long_gap_but_does_for_a_device_that_seldom_sends():
    assert states("aaaaabb", times=np.array([0, 1, 2, 3, 4, 5, 9000.0]))[-1] == "a"
    assert states("aaaaabb", times=np.array([0, 1, 2, 3, 4, 5, 8.0]))[-1] == "b"
    assert states("aaaaabaaaabb", times=600.0 * np.arange(12)) == "-aaaaaaaaaab"


@pytest.mark.parametrize("windows", [None, 3])
def test_a_state_is_kept_while_another_label_waits_out_its_hold_time(windows):
    assert states("aaaa" + "b" * 42, windows=windows, labels={"b": LabelRule(hold_s=40)})[3:] == "a" * 42 + "b"
    broken = "aaaa" + "b" * 30 + "aaa" + "b" * 30
    assert set(states(broken, windows=windows, labels={"b": LabelRule(hold_s=40)})) == {"-", "a"}


@pytest.mark.parametrize("windows", [None, 3])
def test_a_window_under_the_minimum_confidence_does_not_count(windows):
    confidences, rules = [0.999] * 4 + [0.85] * 40 + [0.999] * 2, {"b": LabelRule(min_confidence=0.9)}
    assert states("aaaa" + "b" * 42, confidences, windows=windows, labels=rules)[3:] == "a" * 42 + "b"


@pytest.mark.parametrize("windows", [1, 2, 5, 9])
def test_windows_means_a_majority_of_that_many(windows):
    rng = np.random.default_rng(windows)
    stream = "".join(np.repeat(rng.choice(list("ab?"), 200), rng.integers(1, 8, 200)))
    expected = ["-"]
    for end, letter in enumerate(stream, 1):
        expected.append(letter if stream[max(end - windows, 0) : end].count(letter) > windows / 2 else expected[-1])
    actual = states(stream, rng.uniform(0.5, 1, len(stream)), windows=windows)
    lapsed = [index for index, letter in enumerate(actual) if letter != expected[index + 1]]
    assert len(lapsed) < len(stream) / 50
    assert all(
        actual[index] == "?" and stream[index - 3 : index + 1].count(expected[index + 1]) < 2 for index in lapsed
    )


@pytest.mark.parametrize("windows", [None, 5])
def test_a_batch_of_devices_gives_each_the_states_that_it_would_get_alone(windows):
    rng, smoother = np.random.default_rng(0), Smoother(model_with({}), Smoothing(windows))
    streams = ["".join(np.repeat(rng.choice(list("abc?"), 60), rng.integers(2, 6, 60)))[:120] for _ in range(5)]
    scores = scores_of("".join(streams), rng.uniform(0.5, 1, 600))
    memories, changes = [smoother.start()] * 5, [[] for _ in streams]
    for batch in range(0, 120, 12):
        starts = [(device, at) for at in range(batch, batch + 12, 4) for device in rng.permutation(5)]
        frames = [number for device, at in starts for number in (device, 120 * device + at, 4, 4, False)]
        times = np.arange(600) % 120 + 5.0 * batch
        memories, rows = smoother.update(memories, frames, times, scores)
        memories = [follow_clock(memory, 60) for memory in memories]
        for frame, window, state, _ in rows.astype(int):
            changes[starts[frame][0]].append((starts[frame][1] + window, 6 if state == LAPSED else state))
    for device in range(5):
        alone = smoother.replay(scores.take(np.arange(120) + 120 * device), np.arange(120.0))
        assert changes[device] == [(at, alone[at]) for at in np.flatnonzero(np.diff(alone, prepend=-1))] != []


def test_durations_are_those_of_runs_within_recordings():
    labels = np.tile([0] * 19 + [1] + [0] * 19, 6)
    dataset = Dataset(np.zeros((len(labels), 8, 1)), labels, recordings=np.repeat(np.arange(6), 39), hop=4)
    assert fit_durations(dataset, labels, ("walk", "fall")) == {"walk": (10, 4), "fall": (1, 4)}
    assert fit_durations(replace(dataset, recordings=None), labels, ("walk", "fall")) == {}


def test_durations_stay_on_the_gateway_and_follow_their_classes():
    model = model_with({"a": Duration(12.5, 2.5), "c": Duration(1, 1)})
    assert blob.image(model) == blob.image(replace(model, durations={}))
    assert blob.unpack(blob.pack(model)).durations == model.durations
    assert blob.unpack(blob.pack(replace(model, classes=tuple("uvcxyz")))).durations == {"c": (1, 1)}
    with pytest.raises(BlobError, match="a duration's median"):
        blob.unpack(blob.pack(model_with({"a": Duration(np.nan, 1)})))
