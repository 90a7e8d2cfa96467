"""What the gateway does about windows in which a model finds a fault. There is no broker in these tests."""

import json
from dataclasses import replace

import numpy as np
import pytest
from jinja2 import Template
from rigs import MODEL, FakeSensor, RouterRig, code_of

import bitfleet
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._edge.link.topics import Topics
from bitfleet._gateway.config import OutputSettings, SmoothingSettings
from bitfleet._gateway.view import FleetView

FLAT, NOISY = "its channel is flat", "it gives noise"


class Suspicious(Model):
    """Finds one fault in the code of "run", and another in that of "walk"."""

    def faults(self, codes):
        faults = {code_of(MODEL, "run"): 1, code_of(MODEL, "walk"): 2}
        return np.array([faults.get(code.tobytes(), 0) for code in codes], np.uint8)

    def fault_text(self, fault):
        return [FLAT, NOISY][fault - 1]


def rig_with(overlapping=1, **settings):
    signal = replace(MODEL.encoder.signal, hop=MODEL.encoder.signal.window // overlapping)
    model = Suspicious(replace(MODEL.encoder, signal=signal), MODEL.classes, MODEL.tree)
    return RouterRig({"m": model}, **settings), model


def send(rig, sensor, labels, per_frame=1):
    rig.send("a", *(sensor.frame(*labels[at : at + per_frame]) for at in range(0, len(labels), per_frame)))


@pytest.mark.parametrize("per_frame", [1, 5, 20])
@pytest.mark.parametrize("overlapping", [1, 2, 4, 16])
def test_a_broken_sensor_is_named_within_twenty_windows_and_recovers_across_restarts(overlapping, per_frame):
    rig, model = rig_with(overlapping)
    send(rig, sensor := FakeSensor(model), ["idle"] * 20 + ["run"] * 20, per_frame)
    assert (rig.events(), rig.status("a")["problem"]) == (["idle", "unknown"], FLAT)
    (rig := rig.restarted()).wait(1)
    send(rig, sensor, ["idle"] * 3 + ["run"] * 17, per_frame)
    assert (rig.events(), rig.status("a")["problem"]) == ([], FLAT)
    send(rig := rig.restarted(), sensor, ["idle"] * 80, per_frame)
    assert (rig.events(), rig.status("a")["problem"]) == (["idle"], None)
    assert rig.table.devices["a"].sensor is None


@pytest.mark.parametrize("overlapping", [1, 2, 4, 16])
def test_a_knock_is_neither_a_problem_nor_a_state(overlapping):
    rig, model = rig_with(overlapping)
    send(rig, FakeSensor(model), (["idle"] * 40 + ["run"] * overlapping) * 5)
    assert (rig.events(), {status["problem"] for status in rig.payloads("status")}) == (["idle"], {None})


def test_a_problem_gives_unknown_whatever_the_hold_time():
    rig, model = rig_with(smoothing=SmoothingSettings(hold_s=3600))
    send(rig, FakeSensor(model), ["run"] * 5)
    assert (rig.events(), rig.state("a")["unfamiliar"]) == (["unknown"], True)


def test_a_fault_in_every_other_window_is_a_problem():
    rig, model = rig_with()
    send(rig, FakeSensor(model), ["idle"] * 5 + ["run", "idle"] * 10)
    assert (rig.state("a")["label"], rig.status("a")["problem"]) == ("unknown", FLAT)


def test_the_problem_names_the_commonest_cause_and_follows_a_lasting_change():
    rig, model = rig_with()
    send(rig, FakeSensor(model), ["walk", "run", "run", "run", "walk"] * 10 + ["walk"] * 10)
    assert [status["problem"] for status in rig.payloads("status")] == [None, FLAT, NOISY]


def test_a_device_that_sends_on_change_has_a_problem_once_its_fault_has_stood_unchanged():
    rig, model = rig_with()
    send(rig, sensor := FakeSensor(model, heartbeat_s=600), ["idle", "run"])
    rig.wait(1)
    send(rig, sensor, ["idle"])
    rig.wait(100)
    assert (rig.events(), {status["problem"] for status in rig.payloads("status")}) == (["idle"], {None})
    send(rig, sensor, ["run"])
    rig.wait(20 * 0.64)
    assert (rig.events(), rig.state("a")["label"], rig.status("a")["problem"]) == (["idle", "unknown"], "unknown", FLAT)
    send(rig := rig.restarted(), sensor, ["idle"])
    assert (rig.state("a")["label"], rig.status("a")["problem"]) == ("idle", None)


@pytest.mark.parametrize("heartbeat_s", [0, 600])
def test_a_device_that_chooses_its_labels_can_report_a_fault(monkeypatch, heartbeat_s):
    monkeypatch.setattr(PayloadCodec, "label_faults", lambda _, frame: [int(index == 2) for index in frame.body])
    rig, model = rig_with()
    label_id = PayloadCodec(model).id(FrameKind.LABEL)
    for seq, index in enumerate([0] * 5 + [2] * 10 + [0] * 15):
        rig.send("a", pack_frame(Frame(FrameKind.LABEL, label_id, seq, bytes([index]), heartbeat_s=heartbeat_s)))
    assert rig.events() == ["idle", "unknown", "idle"]
    assert [status["problem"] for status in rig.payloads("status")] == [None, FLAT, None]


def test_late_and_repeated_frames_do_not_count_against_the_sensor():
    rig, model = rig_with()
    *faulty, sound = FakeSensor(model, seq=500).frames(*["run"] * 10, "idle")
    rig.send("a", faulty[0], sound, *faulty, *faulty)
    assert rig.status("a")["problem"] is None


def test_watch_and_home_assistant_show_the_problem():
    rig, model = rig_with(output=OutputSettings(home_assistant=True))
    send(rig, FakeSensor(model), ["run"] * 10)
    view = FleetView(Topics())
    for topic, payload in rig.retained.items():
        view.update(topic, payload)
    assert (view.needs_attention(view.devices["a"]), view.devices["a"].problem) == (True, FLAT)
    (config,) = (json.loads(payload) for topic, payload in rig.retained.items() if topic.endswith("/config"))
    template, status = Template(config["json_attributes_template"]), rig.retained[config["json_attributes_topic"]]
    assert json.loads(template.render(value_json=json.loads(status))) == {"problem": FLAT}
    assert json.loads(template.render()) == {"problem": None}


def test_the_check_says_what_a_model_cannot_notice(tmp_path):
    bitfleet.save(MODEL, tmp_path / "m.bfm")
    plan = bitfleet.check_gateway(tmp_path / "m.bfm").plan
    assert [line.strip() for line in plan if line.startswith(" ")] == MODEL.blind_spots() != []
