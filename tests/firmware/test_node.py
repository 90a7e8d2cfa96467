"""The node's own work: timing windows, taking turns on the link, and changing over with no frame misread."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from c_scripts import BAD_FLASH, BAD_KIND, BAD_RAM, OVER_LIMIT, split_answers, with_codebook
from models import random_samples, random_tables
from nodes import FLASH_BYTES, LIMITS, NAME, PAGE_BYTES, firmware, small_model
from version_2 import with_hop

from bitfleet._edge.board.transfer import build_transfer, image_crcs
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.description import Traits
from bitfleet._edge.link.downlinks import (
    Cancel,
    Confirm,
    DeviceSettings,
    Sample,
    Set,
    pack_downlink,
    transfer_downlinks,
)
from bitfleet._edge.link.envelope import wrap
from bitfleet._edge.link.frames import FrameKind, parse_frame
from bitfleet._edge.link.reports import REPORT_FRAMES, Phase, Refusal, ReportJoiner, Sampling, is_report
from bitfleet._edge.link.samples import raw_frames
from bitfleet._edge.link.uploads import UploadJoiner, is_upload, parse_upload

SAMPLE_MS = 20


class Sensor:
    """A program that pushes a sample every 20 ms, and sends what is due while its radio is on."""

    def __init__(self, c, name="plain", settings=None, limits=LIMITS, now_ms=2**32 - 9000):
        self.c, self.firmware, self.now_ms, self.limit = c, firmware(name), now_ms, 51
        self.stream = random_samples(self.firmware.model.encoder.signal, 200).reshape(-1, 3).astype("<i4")
        self.pushed, self.awake, self.ends, self.frames, self.uploads, self.reports = 0, 0, [], [], [], []
        self.board = self.firmware.board(limits)
        c("F", PAGE_BYTES, 255, bytes(FLASH_BYTES))
        self.status = c.number("B", self.firmware.index, now_ms, limits.pack() + (settings or DeviceSettings()).pack())
        self.transmit()

    def run(self, samples, *, radio=True):
        for _ in range(samples):
            self.now_ms += SAMPLE_MS
            self.awake += not self.c.number("Z", self.now_ms)
            self.pushed += 1
            if self.c.number("P", self.now_ms, data=self.stream[self.pushed - 1].tobytes()):
                self.ends.append(self.pushed)
                if radio:
                    self.transmit()

    def transmit(self, most=1000):
        for _ in range(most):
            if not (frame := self.c("K", self.limit, self.now_ms)):
                return
            self.c("S", self.now_ms)
            if is_report(frame):
                self.reports.append(ReportJoiner().add(frame))
            elif is_upload(frame):
                self.uploads.append(parse_upload(frame))
            else:
                self.frames.append(parse_frame(frame))

    def command(self, command, *, radio=True):
        self.c("R", self.now_ms, data=pack_downlink(self.reports[-1].generation, command))
        if radio:
            self.transmit()

    def update(self, model, *, radio=True):
        transfer = build_transfer(model, self.board, self.reports[-1].settings)
        for left in reversed(range(transfer_downlinks(len(transfer.data), 242) - 1)):
            self.command(transfer.next_command(self.reports[-1], 242), radio=radio or left)

    def check_frames(self, *models):
        """Every window that was measured came once, in order, in the codes of the model that its frame names."""
        codecs, ends, used = list(map(PayloadCodec, models)), iter(self.ends), []
        for frame in self.frames:
            (codec,) = (codec for codec in codecs if (frame.kind, frame.id) in codec.digests)
            for code in codec.codes(frame):
                window = self.stream[: next(ends)][-codec.model.encoder.signal.window :]
                assert np.array_equal(code, self.firmware.codes(codec.model, window)[0])
                used.append(codecs.index(codec))
        assert [frame.seq for frame in self.frames] == list(range(len(self.frames)))
        assert (list(ends), self.c.number("L")) == ([], 0)
        return used


@pytest.mark.parametrize("name", ["plain", "banked"])
def test_queued_windows_go_under_their_own_models_id_before_a_switch_and_before_a_rollback(c_node, name):
    sensor, new = Sensor(c_node, name, DeviceSettings(per_frame=4)), small_model(2, window=16)
    sensor.run(6 * 32 + 5)
    sensor.update(new, radio=False)
    sensor.run(100, radio=False)
    sensor.transmit()
    assert sensor.reports[-1].phase == Phase.TRIAL
    sensor.run(7 * 16)
    sensor.command(Cancel())
    sensor.run(4 * 32)
    assert sensor.check_frames(sensor.firmware.model, new) == [0] * 6 + [1] * 7 + [0] * 4


def test_an_encoder_alone_sends_its_models_frames_and_cannot_be_set_to_send_labels(c_node):
    sensor, model = Sensor(c_node, limits=replace(LIMITS, traits=Traits(0))), small_model(2)
    tables = random_tables(bits=model.bits, n_classes=2, count=200)
    sensor.update(model := replace(model, tree=Tree.from_tables(tables)))
    assert image_crcs(model)[sensor.reports[-1].image_crc] is False
    for settings in DeviceSettings(send="label"), DeviceSettings(heartbeat_s=60):
        sensor.command(Set(settings))
        assert sensor.reports[-1].refusal == Refusal.SETTINGS
    sensor.run(64)
    assert sensor.check_frames(model) == [0, 0]


def test_an_unconfirmed_trial_ends_with_its_windows_sent(c_node):
    sensor = Sensor(c_node, settings=DeviceSettings(per_frame=4), limits=replace(LIMITS, trial_s=4))
    sensor.update(small_model(2))
    sensor.run(11 * 32)
    assert sensor.check_frames(sensor.firmware.model, small_model(2)) == [1] * 7 + [0] * 4


def test_windows_that_cannot_be_sent_before_a_change_are_counted(c_node):
    sensor = Sensor(c_node, settings=DeviceSettings(per_frame=4))
    sensor.run(3 * 32)
    sensor.command(Set(DeviceSettings()), radio=False)
    sensor.limit = 6
    sensor.transmit()
    assert (sensor.frames, c_node.number("L")) == ([], 3)


@pytest.mark.parametrize(
    ("hop", "period_ms", "per_frame", "spacing", "awake"),
    [(32, 0, 1, 32, 1), (32, 100, 1, 32, 1), (32, 6000, 3, 100, 0.33), (8, 400, 1, 20, 1), (8, 0, 2, 8, 1)],
)
def test_windows_are_spaced_over_the_period_and_the_sensor_sleeps_between(
    c_node, hop, period_ms, per_frame, spacing, awake
):
    sensor, model = Sensor(c_node), with_hop(small_model(2), hop)
    sensor.update(model)
    sensor.command(Set(DeviceSettings(period_ms, 0, per_frame)))
    sensor.run(32 + spacing * 17 + hop // 2)
    sensor.command(Set(DeviceSettings()))
    assert np.abs(np.array(sensor.ends) - 32 - spacing * np.arange(18)).max() <= (hop // 2 if spacing == 20 else 1)
    assert sensor.awake / sensor.pushed == pytest.approx(awake, abs=0.02)
    assert len(sensor.check_frames(model)) == per_frame * len(sensor.frames)


def test_settings_choose_the_kind_of_frame_and_compact_codes_give_way_if_a_model_has_no_codebook(c_node):
    sensor = Sensor(c_node)
    sensor.update(model := with_codebook(small_model(2)))
    sensor.command(Confirm())
    sensor.command(Set(DeviceSettings(heartbeat_s=600, send="label")))
    sensor.run(32)
    sensor.command(Set(DeviceSettings(send="compact")))
    sensor.update(small_model(3))
    sensor.run(32)
    assert [(frame.kind, frame.id, frame.heartbeat_s) for frame in sensor.frames] == [
        (FrameKind.LABEL, PayloadCodec(model).id(FrameKind.LABEL), 600),
        (FrameKind.BITS, PayloadCodec(small_model(3)).encoder_id, 0),
    ]


@pytest.mark.parametrize("name", ["plain", "banked"])
@pytest.mark.parametrize("period_ms", [0, 2000])
def test_sampled_windows_are_whole_windows_that_the_device_also_encoded(c_node, name, period_ms):
    sensor = Sensor(c_node, name, DeviceSettings(period_ms))
    sensor.run(45)
    joiner = UploadJoiner(sensor.reports[-1].generation)
    sensor.command(Sample(2))
    sensor.run(230)
    assert sensor.reports[-1].sampling == Sampling.SENT
    codec = PayloadCodec(sensor.firmware.model)
    frames = raw_frames([joiner.add(fragment) for fragment in sensor.uploads][-1])
    first = 1 if period_ms else 2
    assert [codec.codes(frame).tobytes() for frame in frames] == [frame.body for frame in sensor.frames[first:][:2]]
    assert [frame.age_ms for frame in frames] == [period_ms or 640, 0]


def test_on_a_busy_link_windows_and_uploads_take_turns(c_node):
    sensor = Sensor(c_node)
    sensor.command(Sample(1))
    sensor.run(64, radio=False)
    sensor.uploads.clear()
    for _ in range(6):
        sensor.run(64, radio=False)
        sensor.transmit(most=1)
    assert (len(sensor.frames), len(sensor.uploads)) == (3, 3)


def test_a_gateway_that_starts_late_soon_hears_a_report(c_node):
    sensor = Sensor(c_node, limits=replace(LIMITS, retry_s=500))
    c_node("b", 57)
    sensor.run(2 * 32 * REPORT_FRAMES)
    assert [report.battery for report in sensor.reports] == [None, 57, 57]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"limits": replace(LIMITS, ram_bytes=100)}, BAD_RAM),
        ({"limits": replace(LIMITS, queue_bytes=8)}, OVER_LIMIT),
        ({"settings": DeviceSettings(per_frame=0)}, BAD_KIND),
    ],
)
def test_a_node_that_could_not_start_does_nothing(c_node, options, status):
    sensor = Sensor(c_node, **options)
    sensor.run(40)
    c_node("R", data=pack_downlink(0, Cancel()))
    assert (sensor.status, sensor.frames, sensor.reports, c_node("D")) == (status, [], [], bytes(FLASH_BYTES))


@pytest.mark.parametrize(("offset", "value"), [(24, 2_000_001), (28, 0), (32, 0), (36, 10)])
def test_times_and_payloads_that_a_node_could_not_keep_to_are_refused(c_node, offset, value):
    struct.pack_into("<I", limits := bytearray(LIMITS.pack()), offset, value)
    c_node("F", PAGE_BYTES, 255, bytes(FLASH_BYTES))
    assert c_node.number("B", data=bytes(limits) + DeviceSettings().pack()) == OVER_LIMIT


def test_flash_with_pages_of_an_unusable_size_is_refused(c_node):
    for page_bytes in 32, 96, FLASH_BYTES:
        c_node("F", page_bytes, 255, bytes(FLASH_BYTES))
        assert c_node.number("B", data=replace(LIMITS, slot_bytes=0).pack() + DeviceSettings().pack()) == BAD_FLASH


def test_a_device_finds_its_own_envelopes_among_noise_and_others(c_node):
    rng, line, expected = np.random.default_rng(0), b"", []
    for length in (*range(1, 12), *range(240, 262), *range(495, 512)):
        content = bytes(rng.integers(length % 2, 256, length, np.uint8))
        envelope = wrap(NAME, content)
        at = rng.integers(1, len(envelope) - 1)
        damaged = envelope[:at] + struct.pack("B", envelope[at] ^ 1 << length % 8) + envelope[at + 1 :]
        line += rng.bytes(20) + wrap(NAME + "0", content) + wrap(NAME[:-1], content) + damaged + envelope
        expected += [content] * (length <= 500)
    assert split_answers(c_node("U", 1 + len(NAME) + 500 + 4, data=line)) == expected
