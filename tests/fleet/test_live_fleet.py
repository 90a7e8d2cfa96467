import json
import os
import pty
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from brokers import wait_until
from fleets import recordings, small_model
from models import random_model, random_tables

import bitfleet
from bitfleet._edge.blob import save
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.learn.incremental.exemplars import Encoded, choose_exemplars
from bitfleet._edge.link.envelope import Unwrapper
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame, parse_frame
from bitfleet._firmware_sim.scoreboard import Scoreboard
from bitfleet.cli.live_view import summary
from bitfleet.launch import running_gateway


@pytest.fixture(scope="module")
def model():
    return small_model()


def test_a_real_gateway_labels_every_kind_of_frame_from_a_live_fleet(model, broker, cli, tmp_path):
    data = recordings(model).take(np.arange(40, 200))
    save(model, tmp_path / "m.bfm")
    np.savez(tmp_path / "d.npz", X=data.windows, y=data.labels)
    options = ["--broker", broker.url, "--prefix", "farm/north"]
    with running_gateway(["--model", tmp_path / "m.bfm", "--metrics", "off", *options], tmp_path):
        for send in "raw", "features", "bits", "compact", "label":
            fleet = ["--devices", 10, "--seconds", 0.39, "--period", 0.2, "--per-frame", 4, "--name", f"{send}/#"]
            run = cli("simulate", tmp_path / "m.bfm", tmp_path / "d.npz", *options, *fleet, "--send", send, "--json")
            result = json.loads(run.stdout)
            assert [result[name] for name in ("sent", "delivered", "classified", "accuracy")] == [20, 20, 20, 1]


def test_a_rollout_reaches_a_live_fleet_and_the_summary_names_the_version(model, broker, tmp_path):
    (folder := tmp_path / "models").mkdir()
    save(model, folder / "m.bfm"), save(small_model(bits=24), tmp_path / "new.bfm")
    orders = []

    def tick(fleet):
        if not orders:
            orders.append(bitfleet.rollout(tmp_path / "new.bfm", name="m", models=folder, broker=broker.url))
        if list(fleet.result().versions) == [bitfleet.models(folder)[0].version] and not fleet.result().on_trial:
            raise KeyboardInterrupt

    with running_gateway(["--model", folder, "--metrics", "off", "--broker", broker.url], tmp_path):
        options = {"devices": 5, "period": 0.1, "seconds": 60}
        result = bitfleet.simulate(model, recordings(model), broker=broker.url, tick=tick, **options)
    assert f"At the end, 5 ran version {bitfleet.models(folder)[0].version}." in summary(result)
    assert result.commands["confirm"] == 5


def test_a_model_of_one_class_has_results_and_no_accuracy(model, broker, tmp_path):
    data = recordings(model)
    normal = data.take(np.arange(20))
    tables = random_tables(n_classes=1)
    exemplars = choose_exemplars(Encoded(model.encoder, model.encode(normal.windows)), np.zeros(20, int), None)
    model = replace(model, classes=("normal",), tree=Tree.from_tables(tables), exemplars=exemplars)
    assert "unknown" in model.predict(data.windows)
    save(model, tmp_path / "m.bfm")
    with running_gateway(["--model", tmp_path / "m.bfm", "--metrics", "off", "--broker", broker.url], tmp_path):
        result = bitfleet.simulate(model, data, broker=broker.url, devices=10, period=0.2, seconds=0.19)
    assert (result.sent, result.classified, result.accuracy) == (10, 10, None)


def test_results_count_after_the_gateway_has_learnt_new_classes(model, broker, tmp_path):
    taught = replace(model, classes=tuple(f"new {label}" for label in model.classes))
    save(taught, tmp_path / "m.bfm")
    data = recordings(taught).take(np.arange(40, 200))
    with running_gateway(["--model", tmp_path / "m.bfm", "--metrics", "off", "--broker", broker.url], tmp_path):
        result = bitfleet.simulate(model, data, broker=broker.url, devices=10, period=0.2, seconds=0.39)
    assert (result.sent, result.classified, result.accuracy) == (20, 20, 1)


def test_of_several_models_that_answer_the_one_with_the_simulated_classes_is_scored_once_for_each_frame():
    board, own = Scoreboard(timeout_s=5), random_model(classes=("idle", "walk"))
    for seq, truth in enumerate(["limp", "walk"]):
        board.expect("a", pack_frame(Frame(FrameKind.BITS, 1, seq, b"0")), own, [truth], 0)

    def add(model, seq, label):
        return board.add(json.dumps({"device": "a", "model": model, "boot": 0, "seq": seq, "label": label}).encode(), 1)

    for seq, (other, taught) in enumerate([("unknown", "limp"), ("normal", "walk")]):
        assert [add("anomaly", seq, other), add("taught", seq, taught), add("taught", seq, taught)] == ["a", "a", None]
    assert [add("taught", 2, "walk"), board.add(b"[]", 1), board.add(b"\xc1", 1)] == [None] * 3
    assert (board.score("a").classified, board.score("a").correct, board.unanswered) == (2, 2, 0)


def test_a_ctrl_c_that_numba_wraps_still_ends_the_run_with_a_result(model, broker):
    def tick(fleet):
        raise SystemError from KeyboardInterrupt()

    assert bitfleet.simulate(model, recordings(model), broker=broker.url, devices=2, tick=tick).devices == 2


def test_a_live_device_stops_when_its_battery_is_empty(model, broker, monkeypatch):
    monkeypatch.setattr("bitfleet._firmware_sim.live._RESULT_TIMEOUT_S", 0.1)
    constants = {"battery_mah": 2.5 * 0.05 * 1000 / 3600, "usable_share": 1, "sensor_ma": 1000}
    options = {"devices": 1, "period": 0.05, "seconds": 0.5, "constants": constants}
    assert bitfleet.simulate(model, recordings(model), broker=broker.url, **options).sent == 3


def test_only_the_frames_that_survive_the_link_reach_the_broker(model, broker, monkeypatch):
    monkeypatch.setattr("bitfleet._firmware_sim.live._RESULT_TIMEOUT_S", 0.1)
    options = {"link": "lora-us915-sf7", "devices": 100, "period": 7, "seconds": 1, "constants": {"channels": 1}}
    with broker.listen("bitfleet/+/up") as messages:
        result = bitfleet.simulate(model, recordings(model), broker=broker.url, one_way=True, **options)
        wait_until(lambda: len(messages) == result.delivered)
    assert 0 < result.delivered < result.sent / 2
    assert (result.classified, result.accuracy) == (0, None)


def test_devices_share_a_serial_port(model):
    (reader, writer), received = pty.openpty(), bytearray()
    options = {"devices": 3, "period": 0.1, "seconds": 0.29, "one_way": True}
    result = bitfleet.simulate(model, recordings(model), serial=os.ttyname(writer), **options)
    wait_until(lambda: received.extend(os.read(reader, 4096)) or received.count(0) == 2 * result.delivered)
    os.close(reader), os.close(writer)
    envelopes = list(Unwrapper().feed(bytes(received)))
    assert Counter(envelope.address for envelope in envelopes) == {"sim-1": 3, "sim-2": 3, "sim-3": 3}
    assert [parse_frame(frame).seq for address, frame in envelopes if address == "sim-2"] == [0, 1, 2]


def test_a_device_buffers_its_frames_while_the_broker_is_down(model, broker):
    samples = recordings(model).windows.reshape(-1, 3)
    with bitfleet.mqtt_carrier(broker.url) as transport:
        device = bitfleet.Device(model, transport.uplink("wrist"))
        broker.stop()
        wait_until(lambda: not transport.online)
        device.feed(samples[:96])
        assert device.sent == 0
        broker.start()
        wait_until(lambda: transport.online)
        with broker.listen("bitfleet/wrist/up") as messages:
            device.feed(samples[96:130])
            wait_until(lambda: len(messages) == 4)
    assert [parse_frame(message.payload).age_ms for message in messages] == [1920, 1280, 640, 0]
