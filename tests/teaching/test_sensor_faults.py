"""Trained models notice a broken sensor, and leave a healthy one alone."""

from pathlib import Path

import numpy as np
import pytest

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.cost.instructions import MARGIN, instructions
from bitfleet._edge.cost.ram import ram_bytes
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.learn.encoder.codebook import fit_codebook, reserved_bytes
from bitfleet._edge.learn.encoder.simulated_faults import with_swapped_axes
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import parse_frame
from bitfleet._firmware_sim.policy import Policy

pytestmark = pytest.mark.filterwarnings("ignore:most windows are beyond")

VERSION_1 = Path(__file__).parent.parent / "fixtures" / "v1"


def vibration(count, frequencies, seed=0, amplitude=1.0):
    """Windows of three axes with a tone in noise. There are `count` for each frequency."""
    rng, steps = np.random.default_rng(seed), np.repeat(frequencies, count)[:, None, None]
    phases = np.arange(64)[:, None] * steps + rng.uniform(0, 7, (len(steps), 1, 3))
    return amplitude * (np.sin(phases) + rng.normal(0, 0.2, phases.shape))


def train_two_tones(**options):
    return bitfleet.train(vibration(30, [0.3, 1.0]), labels=np.repeat(["slow", "fast"], 30), **options)


@pytest.fixture(scope="module")
def healthy_machine():
    return bitfleet.train(vibration(300, [0.5]), labels=["healthy"] * 300)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (lambda windows: 0 * windows, "is flat"),
        (lambda windows: 0 * windows + windows[:, :1], "is flat"),
        (lambda windows: windows * [1, 0, 1, 1, 1, 1], "channel ay is flat"),
        (lambda windows: np.where(np.arange(6) == 2, 1e3, windows), "channel az is at the end of its range"),
        (lambda windows: windows * 9.8, "too large"),
        (lambda windows: windows / 9.8, "too small"),
        (lambda windows: np.random.default_rng(0).normal(0, windows.std(axis=(0, 1)), windows.shape), "like noise"),
    ],
)
def test_a_broken_sensor_is_far_from_familiar_and_its_cause_is_named(model, unseen, broken, words):
    codes = model.encode(broken(unseen.windows))
    faults = model.faults(codes)
    assert np.mean(model.novelty(codes) > 5) > 0.9
    assert words in model.fault_text(np.bincount(faults).argmax())


def test_no_window_of_a_healthy_new_wearer_has_a_fault(model, seen, unseen):
    assert not model.faults(model.encode(np.r_[seen.windows, unseen.windows])).any()


def test_swapped_axes_are_mostly_unfamiliar(model, unseen):
    orders = [2, 1, 0, 5, 4, 3], [1, 0, 2, 4, 3, 5], [2, 1, 0, 3, 4, 5]
    assert np.mean([model.novelty(model.encode(unseen.windows[..., order])) > 1 for order in orders]) > 0.65


def test_a_site_with_swapped_axes_is_familiar_once_it_is_taught(model, seen, unseen):
    site, later = (model.encode(data.windows[..., [2, 1, 0, 5, 4, 3]]) for data in (seen, unseen))
    taught = bitfleet.teach(model, site[::3], labels=seen.labels[::3]).model
    assert np.mean(taught.novelty(later) > 1) < 0.05


def test_only_the_axes_of_one_sensor_are_swapped_with_each_other():
    names = "ax", "gx", "ay", "gy", "az", "gz", "temperature"
    signal = Signal(8, 8, 50.0, np.zeros(7, np.int32), np.zeros(7, np.int32), names)
    orders = with_swapped_axes(np.tile(np.arange(7, dtype=np.int16), (200, 8, 1)), signal, 0)[:, 0]
    assert len(np.unique(orders, axis=0)) == 9
    assert {"".join(names[channel][0] for channel in order) for order in orders} == {"agagagt"}


def test_the_default_code_takes_eight_bytes_and_compresses_to_half(model, seen, unseen):
    codebook = fit_codebook(model.encode(seen.windows), model.bits, seen.recordings, reserved_bytes(model.bits))
    codes = model.encode(unseen.windows)[:576]
    assert model.code_bytes == 8
    assert sum(len(codebook.compress(frame)) for frame in np.split(codes, 36)) <= codes.size / 2


def test_windows_of_one_class_lie_near_each_other_in_the_embedding(model, seen, unseen):
    known, new = (model.embedding(model.encode(data.windows)) for data in (seen, unseen))
    nearest = ((new[:, None] - known) ** 2).sum(axis=2).argmin(axis=1)
    assert np.mean(seen.labels[nearest] == unseen.labels) > 0.75


def test_a_device_that_sends_changes_of_label_reports_a_fault_at_once(model, unseen):
    frames, codec, window = [], PayloadCodec(model), unseen.windows[0]
    device = bitfleet.Device(
        model, lambda sent: frames.append(parse_frame(sent.frame)), Policy("label", heartbeat_s=600)
    )
    device.feed(np.concatenate([window, window, window * [1, 1, 1, 1, 1, 0], window]))
    first, (fault,), last = map(codec.label_faults, frames)
    assert first == last == [0]
    assert "is flat" in model.fault_text(fault)


@pytest.mark.parametrize("changes", [0.0, 0.03])
@pytest.mark.usefixtures("few_filters")
def test_a_still_or_coarse_sensor_that_training_has_seen_is_healthy(changes):
    """With rare changes, few training windows are wholly flat, and a new one may well be."""
    moving, rng = np.rint(vibration(40, [0.5], amplitude=20)), np.random.default_rng(0)
    still = (rng.random(moving.shape) < changes) + np.array([0, 0, 16.0])
    still[:, 0] += changes > 0
    model = bitfleet.train(np.r_[moving, still], labels=np.repeat(["moving", "still"], 40), bits=24, flash=1024)
    assert not model.faults(model.encode(0 * still + [0, 0, 16])).any()
    assert model.faults(model.encode(0 * still + 1000)).all()
    assert any("accepts a flat signal" in sentence for sentence in model.blind_spots())


@pytest.mark.parametrize(
    ("options", "check_bits"),
    [
        ({"bits": 16, "flash": 400}, 4),
        ({"bits": 6, "flash": 400}, 1),
        ({"bits": 2, "flash": 400}, 0),
        ({"bits": 16, "instructions": 12_000, "ram": 600, "flash": 400}, 4),
        ({"bits": 16, "flash": 400, "no_sensor_check": True}, 0),
    ],
)
@pytest.mark.usefixtures("few_filters")
def test_the_check_stays_within_every_budget_or_gives_way(options, check_bits):
    model = train_two_tones(**options)
    assert bitfleet.inspect(model).code.get("sensor check", 0) == check_bits
    assert model.bits <= options["bits"]
    assert len(blob.image(model)) <= options["flash"]
    assert MARGIN * instructions(model) <= options.get("instructions", np.inf)
    assert ram_bytes(model) <= options.get("ram", np.inf)
    assert model.encoder.faults(model.encode(np.zeros((1, 64, 3)))).any() == bool(check_bits)
    assert any("no sensor check" in sentence for sentence in model.blind_spots()) == (not check_bits)


@pytest.mark.usefixtures("few_filters")
def test_the_check_gives_way_when_nothing_else_fits():
    with pytest.raises(bitfleet.BitfleetError, match="smallest that works") as refusal:
        train_two_tones(ram=8)
    least = int(str(refusal.value).split()[-2])
    model = train_two_tones(ram=least)
    assert model.encoder.sensor_check is None
    assert ram_bytes(model) <= least


def test_a_taught_fault_claims_only_its_own_neighbourhood(healthy_machine):
    codes = healthy_machine.encode(vibration(50, [1.2], seed=1))
    taught = bitfleet.teach(healthy_machine, codes, labels=["worn"] * 50).model
    for frequency, label in (0.5, "healthy"), (1.2, "worn"), (2.4, "unknown"), (0.15, "unknown"):
        assert np.mean(taught.predict(vibration(100, [frequency], seed=2)) == label) > 0.9


def test_a_taught_class_that_trips_the_check_is_excused_and_a_dead_sensor_is_not(healthy_machine):
    loud, notes = vibration(50, [2.5], seed=1, amplitude=12), []
    recorded = healthy_machine.encode(np.r_[loud, loud[:5] * [1, 0, 1]])
    assert healthy_machine.faults(recorded).all()
    taught = bitfleet.teach(healthy_machine, recorded, labels=["rattling"] * 55, note=notes.append).model
    new = vibration(50, [2.5], seed=2, amplitude=12)
    assert np.mean(taught.predict(new) == "rattling") > 0.9
    assert not blob.unpack(blob.image(taught)).faults(taught.encode(new)).any()
    assert taught.faults(taught.encode(new * [1, 0, 1])).all()
    assert notes[0] == "Left out 5 windows in which the device reported a fault of its sensor"
    assert notes[1].startswith("Learnt 50 windows with a fault, most often")


@pytest.mark.parametrize("name", ["tuned", "one-class"])
def test_a_model_of_version_1_recognises_the_codes_of_a_dead_sensor(name):
    model, windows = bitfleet.load(VERSION_1 / f"{name}.bfm"), np.load(VERSION_1 / "windows.npy")
    dead = model.encode(np.zeros_like(windows[:1]))
    assert "all zero" in model.fault_text(model.faults(dead)[0])
    assert model.novelty(dead) > 5
    assert np.mean(model.faults(model.encode(0 * windows + windows[:, :1])) > 0) > 0.8
    assert not model.faults(np.r_[model.encode(windows), model.exemplars.codes]).any()
    taught = bitfleet.teach(model, dead.repeat(8, axis=0), labels=["off"] * 8).model
    assert not taught.faults(dead).any()
