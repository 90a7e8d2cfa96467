"""Devices that report and take downlinks, answered by the least that a gateway must do."""

import os
import pty
from contextlib import contextmanager, suppress
from itertools import pairwise

import numpy as np
import pytest
from brokers import wait_until
from fleets import recordings, small_model
from hypothesis import given, settings
from hypothesis import strategies as st
from models import random_model, random_windows

import bitfleet
from bitfleet._edge.blob import save
from bitfleet._edge.board.transfer import build_transfer
from bitfleet._edge.errors import BitfleetError, FrameError
from bitfleet._edge.link import samples as sample_uploads
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.description import parse_description
from bitfleet._edge.link.downlinks import Confirm, Describe, DeviceSettings, Sample, Set, pack_downlink
from bitfleet._edge.link.envelope import Unwrapper, wrap
from bitfleet._edge.link.frames import parse_frame
from bitfleet._edge.link.reports import Phase, Refusal, ReportJoiner, is_report
from bitfleet._edge.link.uploads import UploadJoiner, is_upload, parse_upload
from bitfleet._firmware_sim.connection import DeviceConnection
from bitfleet._firmware_sim.firmware import report_load, schedule_for
from bitfleet.launch import running_gateway

EXACT = bitfleet.Hardware(drift_ppm=0)


@pytest.fixture(scope="module")
def model():
    return small_model()


@pytest.fixture(scope="module")
def longer():
    """Another encoder, whose windows are half as long again."""
    return random_model(5, window=48)


class Peer:
    """Answers one device's reports until it runs `wanted`."""

    def __init__(self, wanted=None, *, confirms=True, max_bytes=222):
        self.wanted, self.confirms, self.max_bytes = wanted, confirms, max_bytes
        self.report = self.board = self.samples = None
        self._reports, self._uploads = ReportJoiner(), {}

    def answer(self, frame):
        if is_upload(frame):
            fragment = parse_upload(frame)
            if content := self._uploads.setdefault(fragment.tag, UploadJoiner(fragment.tag)).add(fragment):
                if fragment.of_samples:
                    self.samples = sample_uploads.raw_frames(content)
                else:
                    self.board = parse_description(content)
        elif is_report(frame) and (report := self._reports.add(frame)):
            self.report = report
            if self.wanted and (command := self._next_command(report)):
                return pack_downlink(report.generation, command)
        return None

    def _next_command(self, report):
        if not self.board:
            return Describe()
        transfer = build_transfer(self.wanted, self.board, report.settings)
        if report.image_crc != transfer.image_crc:
            return None if report.refusal else transfer.next_command(report, self.max_bytes)
        return Confirm() if report.phase == Phase.TRIAL and self.confirms else None


class Rig:
    """A device that is wired straight to a peer."""

    def __init__(self, model, peer, policy=None, link="plain", **options):
        self.peer, self.sent, self.connection = peer, [], DeviceConnection("cow/7", self._uplink)
        self.device = bitfleet.Device(model, self.connection, policy, bitfleet.LINKS[link], EXACT, **options)
        self.samples = np.empty((0, 3))

    def _uplink(self, sent):
        self.sent.append(sent)
        if downlink := self.peer.answer(sent.frame):
            self.connection.downlinks.append(downlink)

    def run(self, seconds, block=25):
        samples = np.random.default_rng(len(self.samples)).normal(size=(int(50 * seconds) // block * block, 3))
        self.samples = np.concatenate([self.samples, samples])
        for start in range(0, len(samples), block):
            self.device.feed(samples[start : start + block])
        return self

    def command(self, command):
        self.connection.downlinks.append(pack_downlink(self.peer.report.generation, command))
        return self

    @property
    def data(self):
        return [sent for sent in self.sent if sent.windows]


def test_a_device_with_a_plain_callback_sends_only_windows(model):
    sent = []
    bitfleet.Device(model, sent.append).feed(np.zeros((3200, 3)))
    assert [parse_frame(each.frame).seq for each in sent] == list(range(100))
    with pytest.raises(BitfleetError, match=r"use connect\(name\)"):
        bitfleet.Device(model, sent.append, folder="state")


def test_a_report_states_the_firmware_and_only_a_battery_level_that_was_given(model):
    rig = Rig(model, Peer(), firmware="pi 1.2").run(1)
    assert (rig.peer.board.limits.firmware, rig.peer.report.battery, rig.device.sent) == ("pi 1.2", None, 1)
    rig.device.set_battery(61.7)
    assert rig.run(3).peer.report.battery == 62
    with pytest.raises(BitfleetError, match="from 0 to 100"):
        rig.device.set_battery(3700)


@settings(max_examples=10)
@given(st.sampled_from([1, 3, 8]), st.sampled_from([1, 7, 25, 100]))
def test_across_a_change_of_model_every_window_is_sent_under_its_own_models_id(model, longer, per_frame, block):
    rig = Rig(model, Peer(), bitfleet.Policy("bits", per_frame)).run(2, block)
    rig.peer.wanted = longer
    rig.run(40, block).device.flush()
    codecs = {codec.encoder_id: codec for codec in map(PayloadCodec, (model, longer))}
    frames = [parse_frame(sent.frame) for sent in rig.data]
    for sent, frame in zip(rig.data, frames, strict=True):
        codec = codecs[frame.id]
        windows = [rig.samples[: round(50 * end_s)][-codec.model.encoder.signal.window :] for end_s in sent.ends_s]
        assert np.array_equal(codec.codes(frame), codec.model.encode(windows))
    assert {frame.id for frame in frames} == set(codecs)
    assert [frame.seq for frame in frames] == list(range(len(frames)))
    assert sum(len(sent.windows) for sent in rig.data) == rig.device.measured
    assert rig.peer.report.phase == Phase.IDLE


@pytest.mark.parametrize(("link", "per_frame"), [("lora-us915-sf10", 1), ("lora-eu868-sf12", 10)])
def test_on_a_thin_link_an_update_keeps_the_duty_cycle_and_delays_no_window(model, longer, link, per_frame):
    radio = bitfleet.LINKS[link]
    rig = Rig(model, Peer(longer, max_bytes=radio.downlink_bytes), bitfleet.Policy("bits", per_frame), link)
    device = rig.device
    while not (rig.peer.report and device.model.encoder.signal.window == 48 and rig.peer.report.phase == Phase.IDLE):
        assert device.due_s < 86_400
        if rig.connection.downlinks:
            device.receive(rig.connection.downlinks.popleft(), min(rig.sent[-1].time_s + 5, device.due_s))
        elif device.wake_s < device.due_s:
            device.transmit(device.wake_s)
        else:
            device.measure(np.zeros((device.schedule.window, 3)))
    for earlier, later in pairwise(rig.sent):
        assert later.time_s - earlier.time_s >= radio.min_interval_s(len(earlier.frame)) - 1e-6
    assert max(len(sent.frame) for sent in rig.sent) <= radio.payload_bytes
    assert not device.dropped
    assert sum(bool(parse_frame(sent.frame).age_ms) for sent in rig.data) <= 1  # the frame that the switch ended


def test_settings_change_the_frames_and_too_many_windows_for_the_link_go_in_several(model):
    rig = Rig(model, Peer(), bitfleet.Policy(period_s=600), "lora-us915-sf9").run(100, 500)
    rig.command(Set(wanted := DeviceSettings(200_000, 0, 20, "bits"))).run(500, 500)
    frames = [parse_frame(sent.frame) for sent in rig.data[1:]]
    assert rig.peer.report.settings == wanted
    assert {len(frame.body) for frame in frames} == {4 * 11}
    assert [frame.spacing_ms for frame in frames] == pytest.approx([10_000] * 4, rel=0.021)


def test_the_shortest_period_is_kept_when_its_windows_go_in_several_frames(model):
    link = bitfleet.LINKS["plain"].with_constants({"payload_bytes": 20})
    schedule = schedule_for(model, DeviceSettings(period_ms=9, per_frame=9), link)
    assert (schedule.policy.per_frame, schedule.policy.period_s) == (3, 0.003)


def test_requested_samples_are_the_windows_that_were_measured(model):
    rig = Rig(model, Peer()).run(2).command(Sample(3)).run(3)
    codes = [PayloadCodec(model).codes(frame).tobytes() for frame in rig.peer.samples]
    assert codes == [parse_frame(sent.frame).body for sent in rig.data[3:6]]


def test_a_folder_keeps_the_model_and_the_settings_across_a_restart(model, longer, tmp_path):
    rig = Rig(model, Peer(longer), folder=tmp_path / "state").run(10)
    rig.command(Set(DeviceSettings(5000, 0, 2, "label"))).run(1)
    again = Rig(model, Peer(), folder=tmp_path / "state").run(1)
    assert again.peer.report == rig.peer.report
    assert (again.device.model.encoder.signal.window, again.device.policy) == (48, bitfleet.Policy("label", 2, 5))
    assert [parse_frame(each.run(5).data[0].frame).boot for each in (rig, again)] == [0, 1]


def test_a_model_that_is_not_confirmed_or_keeps_rebooting_is_rolled_back(model, longer):
    unconfirmed, rebooting = (Rig(model, Peer(longer, confirms=False), bitfleet.Policy(period_s=3600)) for _ in "ab")
    for rig in unconfirmed, rebooting:
        assert rig.run(10).device.model is not model
    while unconfirmed.device.due_s < 2.1 * 86_400:
        unconfirmed.device.measure(np.zeros((unconfirmed.device.schedule.window, 3)))
    for _ in range(4):
        rebooting.device.reboot()
    rebooting.run(1)
    assert unconfirmed.device.model is rebooting.device.model is model
    assert (unconfirmed.peer.report.refusal, rebooting.peer.report.refusal) == (Refusal.UNCONFIRMED, Refusal.REBOOTS)


def test_no_window_or_frame_spans_samples_that_were_missed(model):
    windows, sent = random_windows(model, 4), []
    device = bitfleet.Device(model, sent.append, bitfleet.Policy("bits", 2), hardware=EXACT)
    device.feed(windows[:2].reshape(-1, 3)[:40])
    device.skip(100)
    device.feed(windows[2:].reshape(-1, 3))
    assert [parse_frame(each.frame).body for each in sent] == [
        model.encode(windows[rows]).tobytes() for rows in ([0], [2, 3])
    ]
    assert sent[1].ends_s == pytest.approx([172 / 50, 204 / 50])


@pytest.mark.parametrize(("link", "period_s"), [("lora-eu868-sf7", 300), ("lora-us915-sf10", 3000)])
def test_virtual_time_charges_for_the_reports_that_a_device_sends(model, link, period_s):
    rig = Rig(model, Peer(), bitfleet.Policy("bits", period_s=period_s), link)
    for _ in range(32 * 8):
        rig.device.measure(np.zeros((32, 3)))
    start_s, end_s = rig.data[32 * 3 + 1].time_s, rig.data[32 * 7 + 1].time_s
    sizes = [len(sent.frame) for sent in rig.sent if not sent.windows and start_s < sent.time_s < end_s]
    radio = bitfleet.LINKS[link]
    assert radio.load(sizes, end_s - start_s) == pytest.approx(report_load(radio, period_s), rel=0.01)


def test_a_device_takes_a_model_over_a_serial_line(model, longer):
    (line, port), peer, unwrapper = pty.openpty(), Peer(longer), Unwrapper()
    os.set_blocking(line, False)

    def step():
        device.feed(np.zeros((8, 3)))
        with suppress(BlockingIOError):
            for address, frame in unwrapper.feed(os.read(line, 65_536)):
                downlink = peer.answer(frame)
                os.write(
                    line, wrap(address, frame) + (wrap("b", downlink) + wrap(address, downlink) if downlink else b"")
                )
        return device.model is not model and peer.report.phase == Phase.IDLE

    with bitfleet.serial_carrier(os.ttyname(port)) as transport:
        device = bitfleet.Device(model, transport.connect("a"))
        wait_until(step)
    os.close(line), os.close(port)


def test_a_device_takes_downlinks_after_the_broker_has_restarted(model, broker):
    with bitfleet.mqtt_carrier(broker.url) as transport:
        device = bitfleet.Device(model, transport.connect("pi"))
        broker.restart()
        downlink = pack_downlink(device.management.report.generation, Set(DeviceSettings(per_frame=7)))
        wait_until(
            lambda: (
                broker.publish("bitfleet/pi/down", downlink) or device.feed([0, 0, 0]) or device.policy.per_frame == 7
            )
        )


@contextmanager
def answering(broker, wanted):
    """A peer for each device. Yields the topics and payloads of all uplinks and downlinks, in order."""
    peers, log = {}, []

    def on_message(message):
        log.append((message.topic, message.payload))
        if downlink := peers.setdefault(message.topic, Peer(wanted)).answer(message.payload):
            client.publish(message.topic.replace("/up", "/down"), downlink, qos=1)

    with connected(broker.address, subscribe=["bitfleet/+/up"], on_message=on_message) as client:
        yield log


def test_a_live_fleet_takes_a_model_with_other_classes_and_is_scored_by_each_model_in_turn(model, broker, tmp_path):
    """The second model's windows are half as long, and its classes are the first's in capitals."""
    data = recordings(model).take(np.arange(40, 200))
    new = random_model(5, window=16, classes=[label.upper() for label in model.classes])
    save(model, tmp_path / "old.bfm"), save(new, tmp_path / "new.bfm")
    arguments = ["--model", tmp_path / "old.bfm", "--model", tmp_path / "new.bfm", "--metrics", "off"]
    with running_gateway([*arguments, "--broker", broker.url], tmp_path), answering(broker, new) as log:
        result = bitfleet.simulate(model, data, broker=broker.url, devices=4, period=0.02, seconds=1.5)
    ids = []
    for _, frame in log:
        with suppress(FrameError):
            ids.append(parse_frame(frame).id)
    n_new = ids.count(PayloadCodec(new).encoder_id)
    assert 0 < n_new < result.sent == result.classified == len(ids)
    assert result.accuracy == pytest.approx(1 - n_new / result.sent)
    assert (list(result.versions.values()), result.on_trial, result.commands["confirm"]) == ([4], 0, 4)
