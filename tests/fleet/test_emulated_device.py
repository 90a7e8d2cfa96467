from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from fleets import recordings, small_model
from hypothesis import given, settings
from hypothesis import strategies as st
from models import random_windows
from version_2 import version_2_model

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.learn.encoder.codebook import fit_codebook
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import FrameKind, parse_frame
from bitfleet._firmware_sim.device import Device
from bitfleet._firmware_sim.hardware import Hardware
from bitfleet._firmware_sim.links import LINKS
from bitfleet._firmware_sim.policy import FRAME_KINDS, Policy

NO_DRIFT = Hardware(drift_ppm=0)


@pytest.fixture(scope="module")
def model():
    return small_model()


def stream(model, windows, seed=0):
    """The samples of that many random windows, end to end."""
    return random_windows(model, windows, seed).reshape(-1, 3)


def run(model, samples, policy=None, link="plain", hardware=NO_DRIFT, seed=0):
    """Feed a new device, and return it with the frames that it sent."""
    sent = []
    device = Device(model, sent.append, policy, LINKS[link], hardware, seed=seed)
    device.feed(samples)
    return device, sent


def parsed(sent):
    return [parse_frame(sent_frame.frame) for sent_frame in sent]


def codes_of(model, sent):
    return np.concatenate([PayloadCodec(model).codes(frame) for frame in parsed(sent)])


def gateway_times(model, sent_frame):
    """The windows' end times as a gateway would compute them if the frame arrived with no delay."""
    frame, signal = parse_frame(sent_frame.frame), model.encoder.signal
    spacing_s = frame.spacing_ms / 1000 or signal.hop / signal.rate_hz
    return sent_frame.time_s - frame.age_ms / 1000 - spacing_s * np.arange(len(codes_of(model, [sent_frame])))[::-1]


@settings(max_examples=25)
@given(st.sampled_from([8, 32, 50]), st.lists(st.integers(0, 400), max_size=12))
def test_blocks_of_any_size_give_the_models_codes(model, hop, block_ends):
    model = replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, hop=hop)))
    samples, sent = stream(model, 13), []
    device = Device(model, sent.append, Policy(per_frame=3))
    for block in np.split(samples, sorted(block_ends)):
        device.feed(block)
    device.flush()
    windows = [samples[start : start + 32] for start in range(0, len(samples) - 31, hop)]
    assert np.array_equal(codes_of(model, sent), model.encode(windows))
    assert [frame.seq for frame in parsed(sent)] == list(range(len(sent)))


def test_feeding_samples_one_at_a_time_gives_the_same_frames_as_one_block(model):
    samples, sent = stream(model, 5), []
    device = Device(model, sent.append, hardware=NO_DRIFT)
    for sample in samples:
        device.feed(sample)
    assert len(sent) == 5
    assert sent == run(model, samples)[1]


def test_an_empty_list_of_samples_changes_nothing(model):
    samples, sent = stream(model, 2), []
    device = Device(model, sent.append, hardware=NO_DRIFT)
    for block in [], samples[:40], [], samples[40:]:
        device.feed(block)
    assert sent == run(model, samples)[1]


@pytest.mark.parametrize("send", FRAME_KINDS)
def test_every_kind_of_frame_gives_the_models_labels(model, send):
    windows, codec = recordings(model).windows[:48], PayloadCodec(model)
    frames = parsed(run(model, windows.reshape(-1, 3), Policy(send, 16))[1])
    assert [frame.kind for frame in frames] == [FRAME_KINDS[send]] * 3
    read = codec.labels if send == "label" else lambda frame: model.labels(model.classify(codec.codes(frame)))
    assert [label for frame in frames for label in read(frame)] == model.predict(windows).tolist()


@pytest.mark.parametrize("samples", [np.zeros(4), np.zeros((5, 2)), np.zeros((1, 32, 3)), [0, np.nan, 0], "abc"])
def test_samples_of_the_wrong_shape_or_nan_are_refused(model, samples):
    with pytest.raises(BitfleetError, match=r"3 channels|NaN|numbers"):
        Device(model, print).feed(samples)


def test_a_frame_flags_a_saturated_sample(model):
    samples = stream(model, 3)
    samples[40] = 1e9
    assert [frame.saturated for frame in parsed(run(model, samples)[1])] == [False, True, False]


@pytest.mark.parametrize("policy", [Policy("bits"), Policy("bits", 8), Policy("compact", 8), Policy("bits", 4, 200)])
def test_under_a_duty_cycle_windows_are_skipped_and_their_times_stay_correct(model, policy):
    samples, link = stream(model, 1500), LINKS["lora-eu868-sf10"]
    device, sent = run(model, samples, policy, link.name)
    assert len(sent) >= 4
    assert device.measured < 200
    assert not device.dropped
    for earlier, later in pairwise(sent):
        assert link.airtime_s(len(earlier.frame)) / (later.time_s - earlier.time_s) <= 0.01 + 1e-9
    ends = np.rint(50 * np.concatenate([gateway_times(model, sent_frame) for sent_frame in sent]) + 1e-6).astype(int)
    # A time halfway between two samples may be rounded to either.
    candidates = [model.encode([samples[end - 32 : end] for end in np.maximum(ends - early, 32)]) for early in (0, 1)]
    assert np.any([(codes == codes_of(model, sent)).all(axis=1) for codes in candidates], axis=0).all()


def test_compact_codes_too_long_for_the_link_are_split_and_none_is_lost(model):
    windows, sent = random_windows(model, 60, seed=9), []
    device = Device(model, sent.append, Policy("compact", 20), LINKS["lora-eu868-sf12"], NO_DRIFT)
    for window in windows:
        device.measure(window)
    device.flush()
    assert len(sent) > 3
    assert max(len(sent_frame.frame) for sent_frame in sent) <= 51
    assert np.array_equal(codes_of(model, sent), model.encode(windows))
    for sent_frame in sent:
        assert gateway_times(model, sent_frame) == pytest.approx(sent_frame.ends_s, abs=0.001)


@pytest.mark.parametrize("bits", [8, 16, 24, 32])
def test_no_window_is_lost_under_any_policy_that_the_smallest_payload_accepts(bits):
    model, accepted = small_model(bits=bits), 0
    model = replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, rate_hz=4.0)))
    for per_frame in range(1, 9):
        with suppress(BitfleetError):
            device, _ = run(model, stream(model, 40), Policy("compact", per_frame), "lora-us915-sf10")
            accepted += 1
            assert not device.dropped
    assert accepted


def test_a_device_with_a_heartbeat_sends_each_change_at_once_and_never_misses_a_beat(model):
    windows = recordings(model).windows
    _, sent = run(model, windows.reshape(-1, 3), Policy("label", heartbeat_s=10))
    labels, numbers = model.classify(model.encode(windows)), [sent_frame.windows.start for sent_frame in sent]
    changes = np.flatnonzero(np.diff(labels)) + 1
    assert len(changes) > 2
    assert set(changes) < set(numbers)
    assert all(later in changes or later - earlier == 15 for earlier, later in pairwise(numbers))
    assert max(np.diff([sent_frame.time_s for sent_frame in sent])) <= 10
    assert {(frame.kind, frame.heartbeat_s) for frame in parsed(sent)} == {(FrameKind.LABEL, 10)}


def test_in_an_outage_the_newest_frames_are_buffered_and_then_state_their_age(model):
    sent, offline = [], True

    def uplink(sent_frame):
        if offline:
            raise ConnectionError
        sent.append(sent_frame)

    device = Device(model, uplink, hardware=replace(NO_DRIFT, buffer_frames=4))
    device.feed(stream(model, 10))
    offline = False
    device.feed(stream(model, 2))
    assert [frame.seq for frame in parsed(sent)] == [6, 7, 8, 9, 10, 11]
    assert device.dropped == {"full buffer": 6}
    assert parse_frame(sent[0].frame).age_ms == 4 * 640
    assert [gateway_times(model, sent_frame)[0] for sent_frame in sent] == pytest.approx(
        0.64 * np.arange(7, 13), abs=0.001
    )


@given(
    st.sampled_from([Policy("bits"), Policy("compact", 3), Policy("bits", 2, 3), Policy("label", heartbeat_s=30)]),
    st.sampled_from(["plain", "lora-eu868-sf7"]),
    st.lists(st.integers(1, 200) | st.sampled_from(["flush", "reboot", "early", "offline", "online"]), max_size=20),
)
def test_no_order_of_calls_gives_a_window_a_wrong_time(model, policy, link, calls):
    sent, state, fed = [], "online", 0

    def uplink(sent_frame):
        if state == "offline":
            raise ConnectionError
        sent.append(sent_frame)

    device = Device(model, uplink, policy, LINKS[link], NO_DRIFT)
    for call in calls:
        if isinstance(call, int):
            device.feed(np.zeros((call, 3)))
            fed += call
        elif call == "early":
            device.transmit(fed / 50 - 0.001)
        elif call in ("flush", "reboot"):
            getattr(device, call)()
        else:
            state = call
    for sent_frame in sent:
        frame, count = parse_frame(sent_frame.frame), len(sent_frame.ends_s)
        times = sent_frame.time_s - frame.age_ms / 1000 - (frame.spacing_ms / 1000 or 0.64) * np.arange(count)[::-1]
        assert times == pytest.approx(sent_frame.ends_s, abs=0.001)


def test_a_frame_too_old_to_state_its_age_is_counted_and_does_not_block_the_next(model):
    sent, week_s = [], 7 * 86_400

    def uplink(sent_frame):
        if sent_frame.time_s < 9 * week_s:
            raise ConnectionError
        sent.append(sent_frame)

    device = Device(model, uplink, Policy(period_s=week_s), hardware=NO_DRIFT)
    for _ in range(10):
        device.measure(np.zeros((32, 3)))
    assert device.dropped == {"no room for its age": 2}
    assert parsed(sent)[0].age_ms == 7 * week_s * 1000


def test_a_reboot_loses_the_unfinished_frame_and_restarts_the_sequence_numbers(model):
    device, sent = run(model, stream(model, 5), Policy(per_frame=2))
    device.feed(stream(model, 1)[:10])
    device.reboot()
    device.feed(after := stream(model, 2, seed=1))
    assert [(frame.boot, frame.seq) for frame in parsed(sent)] == [(0, 0), (0, 1), (1, 0)]
    assert np.array_equal(codes_of(model, sent[2:]), model.encode(after.reshape(2, 32, 3)))
    assert device.dropped == {"reboot": 1}


def test_reboots_occur_at_the_rate_that_is_set(model):
    device = Device(model, lambda _: None, Policy(period_s=60), hardware=Hardware(reboots_per_day=100))
    while device.due_s < 86_400:
        device.measure(np.zeros((32, 3)))
    assert 65 < device.reboots < 130


def test_clock_drift_changes_the_times_of_frames_but_not_their_bytes(model):
    samples = stream(model, 20)
    (device, drifting), (_, exact) = run(model, samples, hardware=Hardware(drift_ppm=10_000)), run(model, samples)
    assert 0 < abs(device.clock_scale - 1) <= 0.01
    assert [sent_frame.frame for sent_frame in drifting] == [sent_frame.frame for sent_frame in exact]
    assert drifting[-1].time_s == pytest.approx(exact[-1].time_s * device.clock_scale)


def test_noise_has_the_standard_deviation_that_is_set_and_follows_the_seed(model):
    first, again, other = (
        run(model, np.zeros((3200, 3)), Policy("raw", 100), hardware=Hardware(noise=0.5), seed=seed)[1][0].frame
        for seed in (1, 1, 2)
    )
    counts = np.frombuffer(first[-2 * 9600 :], "<i2").reshape(-1, 3)
    assert counts.std(axis=0) * model.encoder.signal.scales == pytest.approx([0.5] * 3, rel=0.05)
    assert first == again != other


def test_the_charge_drawn_by_a_frame_every_five_minutes_follows_from_the_constants(model):
    device, sent = run(model, stream(model, 480), Policy("bits", period_s=300), "lora-eu868-sf7")
    assert len(sent) == 2
    receive_s = (24 * 1.024 + 6 * 32.768 + 3 * 3.5) / 1000
    assert device.battery.radio == pytest.approx(2 * (25.5 * 0.056576 + 4.6 * receive_s) + 307.2 * 0.0006)
    assert device.battery.sensing == pytest.approx(2 * (0.64 + 0.08) * 0.55)
    assert device.battery.computing == pytest.approx(2 * device.schedule.instructions * 1.5 * 220e-9)
    assert device.battery.sleep == pytest.approx(307.2 * (0.00086 + 0.003 + 26 / 8766))


def test_a_device_keeps_sending_after_its_simulated_battery_is_empty(model):
    device, sent = run(
        model, stream(model, 50), hardware=Hardware(battery_mah=10.5 * 0.64 / 3600, sensor_ma=1, cpu_ua_per_mhz=0)
    )
    assert device.battery.flat
    assert len(sent) == 50


@pytest.mark.parametrize(
    ("policy", "link", "advice"),
    [
        (Policy("bits", 16), "lora-eu868-sf12", "--per-frame 10, or --send compact, or --link lora-eu868-sf9"),
        (Policy("features"), "lora-us915-sf10", "--send bits, or --link lora-us915-sf9"),
        (Policy("features", 16), "lora-us915-sf10", "--send bits --per-frame 1, or --link ble"),
        (Policy("raw", 2), "lora-eu868-sf7", "--per-frame 1, or --send features, or --link ble"),
        (Policy("label", heartbeat_s=60), "lora-eu868-sf12", "raise --heartbeat to at least 152"),
    ],
)
def test_a_policy_that_does_not_fit_its_link_is_refused_with_alternatives(model, policy, link, advice):
    with pytest.raises(BitfleetError, match=advice):
        Device(model, print, policy, LINKS[link])


def test_48_bits_fit_the_smallest_lorawan_payload_and_49_do_not():
    model = small_model(bits=48)
    assert {
        len(sent_frame.frame) for sent_frame in run(model, stream(model, 20), Policy("bits"), "lora-us915-sf10")[1]
    } == {11}
    with pytest.raises(BitfleetError, match="takes 12 bytes and lora-us915-sf10 carries 11"):
        Device(small_model(bits=49), print, link=LINKS["lora-us915-sf10"])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("send", ["raw", "features", "bits", "compact"])
def test_every_kind_of_frame_gives_the_codes_of_a_model_of_version_2(seed, send):
    model = version_2_model(seed, windows=[32])
    windows = random_windows(model, 3).repeat(4, axis=0)
    model = replace(model, codebook=fit_codebook(model.encode(windows), model.bits, None, 1000))
    _, sent = run(model, windows.reshape(-1, windows.shape[2]), Policy(send, per_frame=4))
    assert (codes_of(model, sent) == model.encode(windows)).all()
