"""Smoothing, offline detection and the device table, with no broker."""

import json
import re
import sys
from dataclasses import replace

import pytest
from models import random_model
from rigs import MODEL, OTHER_MODEL, FakeSensor, RouterRig, walking_exemplars

from bitfleet._gateway.config import LabelSettings, Limits, OutputSettings, SmoothingSettings
from bitfleet._gateway.traffic import LinkInfo, Uplink


def test_one_outlying_window_raises_no_event_but_three_do():
    rig, sensor = RouterRig(), FakeSensor()
    rig.send("a", *sensor.frames("walk", "walk", "walk", "fall", "walk", "walk", "walk", "walk"))
    assert rig.events() == ["walk"]
    rig.now += 10
    rig.send("a", *sensor.frames("fall", "fall", "fall"))
    assert [(event["previous"], event["label"]) for event in rig.payloads("event")] == [
        (None, "walk"),
        ("walk", "fall"),
    ]
    assert {"label": "fall", "since": 1010}.items() <= json.loads(rig.retained["bitfleet/a/state/m"]).items()


def test_hold_time_and_confidence_are_set_by_label():
    rules = {"run": LabelSettings(hold_s=5), "fall": LabelSettings(min_confidence=1)}
    rig, sensor = RouterRig(smoothing=SmoothingSettings(labels=rules)), FakeSensor()
    for label in ["walk"] * 3 + ["fall"] * 9 + ["run"] * 5 + ["walk"] * 5 + ["run"] * 8:
        rig.send("a", sensor.frame(label))
        rig.now += 1
    assert [(event["label"], event["time"] - event["since"]) for event in rig.payloads("event")] == [
        ("walk", 0),
        ("run", 5),
    ]


def test_a_device_that_sends_on_change_sets_its_state_with_one_frame():
    rig = RouterRig(smoothing=SmoothingSettings(hold_s=60, min_confidence=1))
    rig.send("a", *FakeSensor(heartbeat_s=600).frames("idle", "idle", "fall", "idle"))
    assert rig.events() == ["idle", "fall", "idle"]


def test_duplicate_and_late_frames_get_results_but_no_vote():
    frames = FakeSensor().frames("fall", "fall", "fall", "walk")
    (rig := RouterRig()).send("a", *(frames[index] for index in (0, 0, 0, 3, 2, 1)))
    flags = [(result["duplicate"], result["late"]) for result in rig.payloads("class")]
    assert flags == [(False, False), (True, False), (True, False), (False, False), (False, True), (False, True)]
    assert rig.events() == []
    rig.wait(2)
    assert (rig.status("a")["lost"], rig.status("a")["duplicates"]) == (0, 2)


def test_a_device_whose_windows_stay_unfamiliar_becomes_unknown():
    model = replace(MODEL, exemplars=walking_exemplars(0, 1))
    rig, sensor = RouterRig({"m": model}), FakeSensor()
    rig.send("a", *sensor.frames("walk", "walk", "walk", "run", "walk"))
    assert rig.events() == ["walk"]
    rig.send("a", sensor.frame("run", "run", "run"), sensor.frame("walk", "walk", "walk"))
    assert rig.events() == ["walk", "unknown", "walk"]
    unfamiliar, familiar = rig.payloads("class")[-2:]
    assert (unfamiliar["label"], unfamiliar["novelty"] > 1, max(familiar["novelties"]) < 1) == ("run", True, True)


def test_a_model_of_one_class_labels_an_unfamiliar_window_unknown():
    model = replace(random_model(1, classes=["healthy"]), exemplars=walking_exemplars(0))
    (rig := RouterRig({"m": model})).send("a", FakeSensor().frame("walk", "run"))
    assert rig.payloads("class")[0]["labels"] == ["healthy", "unknown"]


@pytest.mark.parametrize(
    ("interval_s", "header", "settings", "offline_s"),
    [(1, {}, {}, 60), (3600, {}, {}, 10_800), (1, {"heartbeat_s": 100}, {}, 300), (1, {}, {"offline_after_s": 5}, 5)],
)
def test_the_offline_timeout_follows_the_devices_interval(interval_s, header, settings, offline_s):
    rig, sensor = RouterRig(**settings), FakeSensor(**header)
    for _ in range(10):
        rig.wait(interval_s)
        rig.send("a", sensor.frame())
    rig.wait(offline_s - 1)
    assert rig.status("a")["status"] == "online"
    rig.wait(2)
    assert (rig.status("a")["status"], rig.status("a")["last_seen"]) == ("offline", 1000 + 10 * interval_s)
    rig.send("a", sensor.frame())
    assert rig.status("a")["status"] == "online"


def test_one_long_pause_does_not_raise_the_offline_timeout_to_days():
    rig, sensor = RouterRig(), FakeSensor()
    for wait_s in (1, 1, 1, 86_400, 1):
        rig.wait(wait_s)
        rig.send("a", sensor.frame())
    rig.wait(300)
    assert rig.status("a")["status"] == "offline"


def test_a_clock_that_is_set_back_does_not_keep_a_dead_device_online():
    (rig := RouterRig(offline_after_s=5)).send("a", FakeSensor().frame())
    rig.wait(-900)
    rig.wait(6)
    assert rig.status("a")["status"] == "offline"


def test_redelivered_frames_after_a_restart_replay_no_event():
    frames = (sensor := FakeSensor()).frames(*["walk"] * 4, *["fall"] * 4)
    (rig := RouterRig()).send("a", *frames)
    rig = rig.restarted()
    rig.send("a", *frames, redelivered=True)
    assert (rig.events(), [result["duplicate"] for result in rig.payloads("class")]) == ([], [True] * 6 + [False] * 2)
    rig.send("a", *sensor.frames("idle", "idle", "idle"))
    assert [(event["previous"], event["label"]) for event in rig.payloads("event")] == [("fall", "idle")]


def test_spooled_frames_after_a_reset_with_no_boot_counter_are_not_duplicates():
    (rig := RouterRig()).send("a", FakeSensor(seq=900, heartbeat_s=999).frame("idle"))
    for restarted, label in (rig.restarted(), "fall"), (rig, "run"):
        restarted.now += 10
        restarted.send("a", FakeSensor(heartbeat_s=999).frame(label), spooled=True)
        assert restarted.events()[-1:] == [label]


@pytest.mark.parametrize(
    "payload", [b"online", b"{}", b'{"gateway":"g"}', b'{"gateway":"g","label":[],"since":0}', b"[" * 9999]
)
def test_a_malformed_retained_message_is_counted_and_ignored(payload):
    for topic in "bitfleet/a/status", "bitfleet/a/state/m":
        (rig := RouterRig()).restore(topic, payload)
        assert (rig.table.devices, rig.event_log.incidents) == ({}, {"bad_retained": 1})


def test_a_reflashed_device_leaves_no_stale_state():
    rig = RouterRig({"m": MODEL, "new": OTHER_MODEL})
    rig.send("a", FakeSensor().frame("run", "run", "run"))
    rig.send("a", FakeSensor(OTHER_MODEL, boot=1).frame("run", "run", "run"))
    assert set(rig.retained) == {"bitfleet/a/status", "bitfleet/a/state/new"}


def test_memory_and_retained_topics_stay_bounded_under_invented_device_names():
    rig = RouterRig(limits=Limits(devices=100), output=OutputSettings(home_assistant=True))
    real, frame, allocated_blocks = FakeSensor(), FakeSensor().frame("run", "run", "run"), []
    for cycle in range(10):
        rig.send("real", real.frame())
        rig.messages.clear()
        rig.route([Uplink(f"invented-{cycle}-{n}", frame, rig.now, LinkInfo("mqtt")) for n in range(1000)])
        assert sum("/class/" in message.topic for message in rig.messages) == 1000
        rig.wait(400)
        allocated_blocks.append(sys.getallocatedblocks())
    assert (len(rig.table.devices), len(rig.retained), rig.status("real")["frames"]) == (100, 300, 10)
    assert rig.event_log.incidents["device_evicted"] > 0
    assert allocated_blocks[-1] - allocated_blocks[3] < 3000


def test_home_assistant_discovery_is_valid_for_any_names():
    model = random_model(1, classes=("None", "a b", "unknown", "7"))
    rig = RouterRig({"m/1": model}, output=OutputSettings(home_assistant=True))
    for device in "barn 1", "barn/1":
        rig.send(device, FakeSensor(model).frame("7", "7", "7"))
    configs = {topic: json.loads(payload) for topic, payload in rig.retained.items() if topic.endswith("/config")}
    assert len({sensor["unique_id"] for sensor in configs.values()}) == 2
    for topic, sensor in configs.items():
        assert re.fullmatch(r"homeassistant/sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)
        assert sensor["options"] == ["(None)", "a b", "(unknown)", "7", "unfamiliar"]
        assert {sensor["state_topic"], sensor["availability"][1]["topic"]} <= set(rig.retained)
