"""A device that cannot be believed must not look healthy. There is no broker in these tests."""

import json
from dataclasses import replace

import pytest
from jinja2 import Template
from models import random_model
from rigs import MODEL, FakeSensor, RouterRig, walking_exemplars

from bitfleet._edge.link.topics import Topics
from bitfleet._gateway.config import Limits, OutputSettings, SmoothingSettings
from bitfleet._gateway.view import FleetView

WALKER = replace(MODEL, exemplars=walking_exemplars(1))
HOME_ASSISTANT = OutputSettings(home_assistant=True)


@pytest.mark.parametrize("windows", [1, 8])
@pytest.mark.parametrize("heartbeat_s", [0, 600])
def test_a_sensor_that_is_always_saturated_gets_a_problem_and_no_class(windows, heartbeat_s):
    rig, sensor = RouterRig(), FakeSensor(saturated=True, heartbeat_s=heartbeat_s)
    rig.send("a", *(sensor.frame(*["fall"] * windows) for _ in range(5)))
    (restarted := rig.restarted()).send("a", *sensor.frames("fall", "fall", "fall"))
    assert (rig.events(), restarted.events(), rig.state("a")["unfamiliar"]) == (["unknown"], [], True)
    assert "beyond the model's range" in restarted.status("a")["problem"]
    restarted.send("a", *(sensor.frame("walk", saturated=False) for _ in range(5)))
    assert (restarted.events(), restarted.status("a")["problem"]) == (["walk"], None)


@pytest.mark.parametrize("heartbeat_s", [0, 600])
def test_a_hard_fall_is_believed_but_a_sensor_that_stays_at_the_rail_is_not(heartbeat_s):
    signal = replace(MODEL.encoder.signal, hop=MODEL.encoder.signal.window // 2)
    model = replace(MODEL, encoder=replace(MODEL.encoder, signal=signal))
    rig, sensor = RouterRig({"m": model}), FakeSensor(model, heartbeat_s=heartbeat_s)
    rig.send("a", *sensor.frames("walk", "walk", "walk"))
    # The windows overlap by half, so four of them are two windows' length.
    rig.send("a", *(sensor.frame("fall", saturated=True) for _ in range(4)), *sensor.frames(*["idle"] * 4))
    assert (rig.events(), [status["problem"] for status in rig.payloads("status")]) == (
        ["walk", "fall", "idle"],
        [None],
    )
    rig.send("a", *(sensor.frame("idle", saturated=True) for _ in range(5 if heartbeat_s else 7)))
    assert (rig.state("a")["label"], "range" in rig.status("a")["problem"]) == ("unknown", True)


@pytest.mark.parametrize(
    "bad_frame", [b"23.5", FakeSensor().frame() + b"\0", FakeSensor().frame() + bytes(1 << 18)], ids=len
)
def test_a_device_that_sends_only_bad_frames_has_a_status_that_says_so(bad_frame):
    (rig := RouterRig()).send("a", bad_frame)
    assert (rig.status("a")["status"], rig.status("a")["frames"]) == ("online", 0)
    assert rig.status("a")["problem"].startswith("its frames cannot be read: ")
    rig.send("a", (sensor := FakeSensor()).frame(), bad_frame, bad_frame, sensor.frame(), bad_frame, bad_frame)
    assert rig.status("a")["problem"] is None
    rig.send("a", bad_frame)
    (rig := rig.restarted()).wait(1)
    assert "cannot be read" in rig.status("a")["problem"]
    rig.wait(1000)
    assert rig.status("a")["status"] == "offline"


def test_a_flooding_device_has_a_problem_until_it_slows_down():
    rig, sensor = RouterRig(limits=Limits(frames_per_s=1, burst=20)), FakeSensor()
    for wait_s, frames, has_problem in (0, 5, False), (0, 50, True), (1, 1, True), (30, 1, False):
        rig.wait(wait_s)
        rig.send("a", *sensor.frames(*["run"] * frames))
        rig.wait(0)
        assert bool(rig.status("a")["problem"]) == has_problem


def test_a_change_that_is_unfamiliar_does_not_become_the_state():
    rig, sensor = RouterRig({"m": WALKER}), FakeSensor(heartbeat_s=600)
    rig.send("a", *sensor.frames("walk", "run", "run", "walk"))
    assert rig.events() == ["walk", "unknown", "walk"]


@pytest.mark.parametrize(("wait_s", "wakes"), [(600, 3), (0, 5)])
@pytest.mark.parametrize("boots", [[0], [0, 1, 2, 3]])
def test_a_device_that_restarts_at_every_wake_gets_states(wait_s, wakes, boots):
    rig = RouterRig()
    for number, label in enumerate(["idle"] * wakes + ["fall"] * 3 + ["idle"] * 3):
        rig.wait(wait_s)
        rig.send("a", FakeSensor(boot=boots[number % len(boots)]).frame(label))
    assert rig.events() == ["idle", "fall", "idle"]
    assert sum(result["duplicate"] for result in rig.payloads("class")) == (2 if (wait_s, boots) == (0, [0]) else 0)


def test_a_class_named_unknown_is_told_from_novelty():
    model = replace(WALKER, classes=("idle", "unknown", "run", "fall"))
    rig, sensor, view = RouterRig({"m": model}), FakeSensor(model), FleetView(Topics())
    attention = []
    for label in "unknown", "run":
        rig.send("a", sensor.frame(label, label, label))
        for topic, payload in rig.retained.items():
            view.update(topic, payload)
        attention.append(view.needs_attention(view.devices["a"]))
    assert [(event["label"], event["unfamiliar"]) for event in rig.payloads("event")] == [
        ("unknown", False),
        ("unfamiliar", True),
    ]
    assert attention == [False, True]
    assert random_model(1, classes=["unknown", "unfamiliar"]).unfamiliar_label == "unfamiliar_"


def shown(template, payload):
    """What Home Assistant renders. It defines `value_json` only for a payload that is JSON."""
    return Template(template).render({"value_json": json.loads(payload)} if payload else {})


def test_a_lapsed_state_is_not_unfamiliar_and_survives_a_restart():
    votes = SmoothingSettings(windows=5)
    rig, sensor = RouterRig(output=HOME_ASSISTANT, smoothing=votes), FakeSensor()
    rig.send("a", *sensor.frames(*["idle"] * 3, *["walk", "run", "fall"] * 5))
    state = rig.state("a")
    assert (state["label"], state["unfamiliar"], state["lapsed"]) == ("unknown", False, True)
    (config,) = (json.loads(payload) for topic, payload in rig.retained.items() if topic.endswith("/config"))
    assert shown(config["value_template"], json.dumps(state)) == "None"
    (rig := rig.restarted(smoothing=votes)).send("a", *sensor.frames(*["walk", "run", "fall"] * 5, *["idle"] * 3))
    assert [(event["previous"], event["label"], event["lapsed"]) for event in rig.payloads("event")] == [
        ("unknown", "idle", False)
    ]


@pytest.mark.parametrize("name", ["walk", "None", "unknown", "unavailable", "unfamiliar", "{{ 7 * 7 }}", 7])
def test_home_assistant_shows_every_class_and_the_unfamiliar_state_as_a_value(name):
    model = replace(WALKER, classes=(1, name, 2, 3) if name == 7 else ("a", name, "b", "c"))
    rig, sensor = RouterRig({"m": model}, output=HOME_ASSISTANT), FakeSensor(model)
    rig.send("a", sensor.frame(*[name] * 3), sensor.frame(*[model.classes[2]] * 3))
    (config,) = (json.loads(payload) for topic, payload in rig.retained.items() if topic.endswith("/config"))
    values = [shown(config["value_template"], json.dumps(state)) for state in rig.payloads("state")]
    assert values == [config["options"][1], "unfamiliar"]
    assert (len(set(config["options"]) - {"None", "unknown", "unavailable"}), str(name) in values[0]) == (5, True)
    assert shown(config["value_template"], b"") == "None"
    availability = config["availability"][1]
    assert shown(availability["value_template"], rig.retained[availability["topic"]]) == "online"
    rig.send("a", b"bad", b"bad", b"bad")
    assert shown(availability["value_template"], rig.retained[availability["topic"]]) == "offline"
