"""What the C runtime sends, and when."""

from dataclasses import replace

import numpy as np
import pytest
from c_scripts import BAD_KIND, BAD_RAM, OK, OVER_LIMIT, Script, length_prefixed, python_frame, with_codebook
from models import random_model, random_samples

from bitfleet._edge.inference.sensor_check import SensorCheck
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.learn.incremental.residual_fit import constant_tables
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.envelope import wrap
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame, parse_frame, write_raw
from bitfleet._firmware_sim.export import ram_bytes

MODEL = random_model(bits=48, window=8)
WINDOWS = random_samples(MODEL.encoder.signal, 300)


def bits_frame(windows, seq=0, **options):
    return python_frame(MODEL, FrameKind.BITS, WINDOWS[windows], seq, **options)


def test_a_frame_takes_the_oldest_windows_that_fit_the_limit_of_that_call(host):
    script = Script().open(MODEL).start(FrameKind.BITS, boot=6).queue(WINDOWS[:10], range(0, 1000, 100))
    script.frame(10, 900, b"", waiting=10)
    script.frame(26, 900, bits_frame(slice(3), age_ms=700, boot=2), waiting=7)
    script.frame(25, 900, bits_frame(slice(3, 5), 1, age_ms=500, boot=2), waiting=5)
    script.frame(35, 900, bits_frame(slice(5, 10), 2, boot=2)).frame(99, 900, b"").check(host)


def test_a_frame_holds_at_most_255_windows_and_a_full_queue_counts_its_losses(host):
    script = Script().open(MODEL).start(FrameKind.BITS, windows=290).queue(WINDOWS, range(300))
    script.frame(9999, 299, bits_frame(slice(10, 265), age_ms=35), waiting=35, dropped=10).check(host)


def test_a_gap_ends_a_frame_and_a_device_that_sleeps_states_its_spacing(host):
    start = 2**32 - 61_000  # the clock wraps on the way
    script = Script().open(MODEL).start(FrameKind.BITS).queue(WINDOWS[:2], [start, start + 160])
    times = start + np.array([9_000, 69_100, 129_000, 189_030, 300_000])
    script.queue(WINDOWS[2:7], times, gaps=True)
    script.frame(99, times[-1], bits_frame(slice(2), age_ms=299_840), waiting=5)
    script.frame(99, times[-1], bits_frame(slice(2, 6), 1, age_ms=110_970, spacing_ms=60_010), waiting=1)
    script.frame(99, times[-1], bits_frame(slice(6, 7), 2)).check(host)


def test_a_frame_states_its_spacing_when_windows_are_skipped_or_the_rate_is_unknown(host):
    script = Script().open(MODEL).start(FrameKind.BITS)
    for i in range(0, 6, 2):
        script.queue(WINDOWS[i : i + 1], [160 * i]).push(WINDOWS[i + 1 : i + 2])
    script.frame(99, 640, bits_frame(slice(0, 6, 2), spacing_ms=320))
    without_rate = random_model(window=8, rate_hz=0)
    script.open(without_rate).start(FrameKind.BITS).queue(WINDOWS[:3], [0, 500, 1000])
    script.frame(99, 1000, python_frame(without_rate, FrameKind.BITS, WINDOWS[:3], spacing_ms=500)).check(host)


def test_a_window_too_old_to_fit_is_counted_and_does_not_block_the_next(host):
    script = Script().open(MODEL).start(FrameKind.BITS).queue(WINDOWS[:1], [0]).frame(11, 50, b"", waiting=1)
    script.queue(WINDOWS[1:2], [160]).frame(11, 160, bits_frame(slice(1, 2)), dropped=1).check(host)


def test_a_frame_says_if_any_of_its_windows_saturated(host):
    loud = WINDOWS[:1].astype(int) * 1000
    windows = np.concatenate([WINDOWS[:1], loud.clip(-32768, 32767).astype(np.int16), WINDOWS[1:2]])
    script = Script().open(MODEL).start(FrameKind.BITS).queue(windows[:1], [0]).push(loud, windows[1:2], [True])
    script.call("Q", 1, queue=OK)
    script.queue(windows[2:], [2]).frame(99, 2, python_frame(MODEL, FrameKind.BITS, windows, saturated=True))
    script.queue(WINDOWS[:1], [3]).frame(99, 3, bits_frame(slice(1), 1)).check(host)


@pytest.mark.parametrize("kind", [FrameKind.LABEL, FrameKind.BITS])
def test_with_a_heartbeat_only_changes_are_sent_and_the_heartbeat_never_lapses(host, kind):
    labels = MODEL.classify(MODEL.encoder.codes(MODEL.encoder.features(WINDOWS)))
    usual, other = WINDOWS[:1], WINDOWS[labels != labels[0]][:1]
    script, sent = Script().open(MODEL).start(kind, heartbeat_s=10), [0, 9, 12, 15, 24]
    for second in range(0, 30, 3):
        window = other if second == 12 else usual
        frame = python_frame(MODEL, kind, window, sent.index(second), heartbeat_s=10) if second in sent else b""
        script.queue(window, [1000 * second]).frame(99, 1000 * second, frame)
    script.check(host)


@pytest.mark.parametrize("kind", [FrameKind.LABEL, FrameKind.BITS])
def test_with_a_heartbeat_a_fault_and_its_end_are_sent_though_the_label_stays(host, kind):
    check = SensorCheck.without_detectors(np.ones(3, int), np.full(3, 31), names_causes=True)
    model = replace(
        MODEL, encoder=replace(MODEL.encoder, sensor_check=check), tree=Tree.from_tables(constant_tables(4))
    )
    sound, flat = WINDOWS[:1], WINDOWS[:1] * np.int16([1, 0, 1])
    script, sent = Script().open(model).start(kind, heartbeat_s=60), [0, 2, 4]
    for second, window in enumerate([sound, sound, flat, flat, sound, sound]):
        frame = python_frame(model, kind, window, sent.index(second), heartbeat_s=60) if second in sent else b""
        script.queue(window, [1000 * second]).frame(99, 1000 * second, frame)
    script.check(host)


@pytest.mark.parametrize("limit", [17, 24, 51, 222])
def test_compact_frames_fill_their_limit_and_lose_no_window(host, limit):
    model = with_codebook(MODEL)
    windows = np.concatenate([WINDOWS[:6].repeat(8, axis=0), WINDOWS[100:112]])
    script = Script().open(model).start(FrameKind.COMPACT).queue(windows, range(60))
    for _ in windows:
        script.call("F", limit, 59, frame=None, status=OK, waiting=None, dropped=0)
    first, kinds = 0, set()
    for seq, data in enumerate(filter(None, script.check(host)[::2])):
        kinds.add(parse_frame(data).kind)
        end = first + len(PayloadCodec(model).codes(parse_frame(data)))
        assert data == python_frame(model, FrameKind.COMPACT, windows[first:end], seq, age_ms=60 - end)
        assert len(data) <= limit
        if end < 60:
            assert len(python_frame(model, FrameKind.COMPACT, windows[first : end + 1], age_ms=59 - end)) > limit - 2
        first = end
    assert first == 60
    assert FrameKind.COMPACT in kinds


def test_compact_codes_that_would_be_no_shorter_fall_back_to_bits(host):
    model = with_codebook(MODEL)
    model = replace(model, codebook=replace(model.codebook, priors=0 * model.codebook.priors))
    script = Script().open(model).start(FrameKind.COMPACT).queue(WINDOWS[:1], [0])
    script.frame(99, 0, bits_frame(slice(1))).queue(WINDOWS[:1], [0]).frame(11, 0, bits_frame(slice(1), 1)).check(host)


def test_an_encoder_alone_sends_the_same_frames_and_refuses_what_it_cannot_make(host):
    script = Script().open(MODEL, classifier=False)
    for kind, windows, status in (
        (FrameKind.LABEL, 1, BAD_KIND),
        (FrameKind.COMPACT, 1, BAD_KIND),
        (FrameKind.BITS, 0, BAD_RAM),
    ):
        script.start(kind, windows=windows, status=status).push(WINDOWS[:1])
        script.call("Q", 0, queue=BAD_RAM).frame(99, 0, b"")
    script.start(FrameKind.RAW, status=BAD_KIND)
    script.start(FrameKind.BITS).queue(WINDOWS[:2], [0, 1]).frame(99, 1, bits_frame(slice(2))).check(host)


@pytest.mark.parametrize("start", [0, 1000, 2**32 - 160])
@pytest.mark.parametrize("early_ms", [1, 3_600_000])
def test_a_clock_read_before_the_window_was_queued_adds_no_age(host, start, early_ms):
    script = Script().open(MODEL).start(FrameKind.BITS).queue(WINDOWS[:2], [start, start + 160])
    script.frame(14, start + 160 - early_ms, bits_frame(slice(1), age_ms=160), waiting=1)
    script.frame(11, start + 160 - early_ms, bits_frame(slice(1, 2), 1)).check(host)


def test_a_clock_that_is_set_back_keeps_the_windows_in_order_and_a_long_wait_keeps_its_age(host):
    script = Script().open(MODEL).start(FrameKind.BITS)
    script.queue(WINDOWS[:4], [3_600_000, 3_660_000, 1_000, 61_000], gaps=True)
    script.frame(99, 62_000, bits_frame(slice(2), age_ms=61_000, spacing_ms=60_000), waiting=2)
    days_40 = 40 * 86_400_000
    script.frame(99, 61_000 + days_40, bits_frame(slice(2, 4), 1, age_ms=days_40, spacing_ms=60_000)).check(host)


def test_a_frame_that_cannot_fit_says_so_and_the_stated_size_holds_the_longest_header(host):
    script, far_ms = Script().open(MODEL).start(FrameKind.BITS), 1 << 29
    longest = bits_frame(slice(2), age_ms=far_ms, spacing_ms=far_ms)
    script.call("K", 10, 0, frame=b"", status=OK, waiting=0, dropped=0).queue(WINDOWS[:2], [0, far_ms], gaps=True)
    script.call("K", 10, far_ms, frame=b"", status=OVER_LIMIT, waiting=2, dropped=0)
    script.call("B", 2, size=len(longest)).frame(len(longest), 2 * far_ms, longest).check(host)


def test_windows_stay_queued_until_the_radio_accepts_their_frame(host):
    script = Script().open(MODEL).start(FrameKind.BITS).queue(WINDOWS[:2], [0, 160])
    script.frame(99, 160, bits_frame(slice(2)), waiting=2, peek=True).queue(WINDOWS[2:3], [320])
    script.frame(99, 320, bits_frame(slice(3)), waiting=3, peek=True).queue(WINDOWS[3:4], [480])
    script.call("A").call("A")  # the second call has no frame to confirm
    script.frame(99, 480, bits_frame(slice(3, 4), 1)).check(host)


@pytest.mark.parametrize(("later", "dropped"), [(1, 0), (3, 0), (5, 2)])
def test_a_queue_that_overflows_while_the_radio_is_busy_counts_only_the_windows_that_are_lost(host, later, dropped):
    script = Script().open(MODEL).start(FrameKind.BITS, windows=3).queue(WINDOWS[:3], [0] * 3)
    script.frame(99, 0, bits_frame(slice(3)), waiting=3, peek=True).queue(WINDOWS[3 : 3 + later], [0] * later)
    script.call("A").frame(99, 0, bits_frame(slice(3 + dropped, 3 + later), 1), dropped=dropped).check(host)


def test_a_restored_sequence_number_is_continued_and_wraps(host):
    script = Script().open(MODEL).start(FrameKind.BITS).call("Z", 65_535)
    script.queue(WINDOWS[:1], [0]).frame(99, 0, bits_frame(slice(1), 65_535))
    script.queue(WINDOWS[:1], [0]).frame(99, 0, bits_frame(slice(1), 0)).check(host)


def test_a_sender_that_is_kept_through_deep_sleep_keeps_its_windows_and_their_times(host):
    script = Script().open(MODEL).start(FrameKind.BITS).queue(WINDOWS[:1], [0]).frame(99, 0, bits_frame(slice(1)))
    for wake in 1, 2, 3:
        script.call("O", ram_bytes(MODEL), status=OK).call("W").push(WINDOWS[: wake - 1])
        script.queue(WINDOWS[wake : wake + 1], [60_000 * wake])
    script.frame(99, 180_000, bits_frame(slice(1, 4), 1, spacing_ms=60_000)).check(host)


def test_envelopes_match_pythons_and_fit_the_stated_buffer_size(host):
    script, rng = Script(), np.random.default_rng(0)
    for length in [1, 2, *range(240, 260), *range(498, 512)]:
        for address, min_byte in ("a", 1), ("ü" * 32, 0), ("ab", 1):
            frame = rng.integers(min_byte, 3, length, np.uint8).tobytes()
            wrapped, name = wrap(address, frame), address.encode()
            assert len(wrapped) <= length + len(name) + 8 + (length + len(name) + 5) // 254
            script.call("E", len(wrapped), length_prefixed(name + b"\0"), length_prefixed(frame), envelope=wrapped)
            script.call("E", len(wrapped) - 1, length_prefixed(name + b"\0"), length_prefixed(frame), envelope=b"")
    for name, frame in (b"", b"1"), (b"x" * 65, b"1"), (b"x", b""):
        script.call("E", 999, length_prefixed(name + b"\0"), length_prefixed(frame), envelope=b"")
    script.check(host)


@pytest.mark.parametrize("millihertz", [0, 1, 100, 12_500, 33_333, 50_000, 44_100_000, 2**32 - 1])
def test_a_device_with_no_model_sends_raw_samples(host, millihertz):
    script, counts = Script(), length_prefixed(WINDOWS[0].tobytes())
    frame = pack_frame(Frame(FrameKind.RAW, 0, 65535, write_raw(WINDOWS[0], millihertz / 1000), boot=1))
    script.call("R", len(frame), 5, 65535, millihertz, 3, counts, frame=frame)
    script.call("R", len(frame) - 1, 5, 65535, millihertz, 3, counts, frame=b"")
    script.check(host)
