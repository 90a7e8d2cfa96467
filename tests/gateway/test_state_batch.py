"""Smoothing a whole batch at once must publish just what one frame at a time would."""

from dataclasses import replace

import numpy as np
import pytest
from rigs import MODEL, OTHER_MODEL, FakeSensor, RouterRig

from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._gateway.config import OutputSettings, SmoothingSettings
from bitfleet._gateway.traffic import LinkInfo, Uplink


def unruly_fleet(seed):
    """Frames of any length, of codes or labels, some of them lost, late, repeated, saturated or from a reflash."""
    rng, uplinks = np.random.default_rng(seed), []
    sensors = {f"d{number}": FakeSensor(heartbeat_s=600 * (number == 0)) for number in range(5)}
    for _ in range(600):
        sensor = sensors[name := str(rng.choice(list(sensors)))]
        if rng.random() < 0.03:
            sensor = sensors[name] = FakeSensor(OTHER_MODEL if sensor.model is MODEL else MODEL, boot=sensor.seq % 4)
        label, count = int(rng.integers(4)), int(rng.choice([1, 3, 30]))
        frame = sensor.frame(*[MODEL.classes[label]] * count, saturated=bool(rng.random() < 0.2))
        if rng.random() < 0.2:
            label_id = PayloadCodec(sensor.model).id(FrameKind.LABEL)
            frame = pack_frame(
                Frame(FrameKind.LABEL, label_id, sensor.seq - 1, bytes([label] * count), **sensor.header)
            )
        for _ in range(rng.choice([0, 1, 2], p=[0.05, 0.9, 0.05])):
            uplinks.insert(len(uplinks) - 8 * (rng.random() < 0.05), (name, frame))
    return [Uplink(name, frame, 1000.0, LinkInfo("mqtt")) for name, frame in uplinks]


@pytest.mark.parametrize("windows", [None, 5])
@pytest.mark.parametrize("events_only", [False, True])
def test_a_batch_publishes_the_same_messages_in_the_same_order(windows, events_only):
    models = {"m": MODEL, "twin": replace(MODEL, classes=tuple("wxyz")), "other": OTHER_MODEL}
    output = OutputSettings(home_assistant=True, events_only=events_only)
    batched, single = (RouterRig(models, smoothing=SmoothingSettings(windows), output=output) for _ in range(2))
    batched.route(unruly_fleet(0))
    for uplink in unruly_fleet(0):
        single.route([uplink])
    assert [message[:3] for message in batched.messages] == [message[:3] for message in single.messages]
    assert len(batched.events()) > 200


def test_a_state_follows_all_of_its_frames_results_and_events():
    (rig := RouterRig({"m": MODEL, "twin": MODEL})).send("a", FakeSensor().frame(*["idle"] * 4, *["fall"] * 4))
    kinds = [message.topic.split("/")[2] for message in rig.messages]
    assert kinds == ["class"] * 2 + ["event"] * 4 + ["state"] * 2 + ["status"]


def test_evidence_survives_a_reload_but_not_a_change_of_classes():
    for classes, events in (MODEL.classes, ["idle", "fall"]), (("idle", "new", "run", "fall"), ["idle"]):
        rig, sensor = RouterRig(), FakeSensor()
        rig.send("a", *sensor.frames("idle", "idle", "idle", "fall"))
        rig.swap({"m": replace(MODEL, classes=classes)})
        rig.send("a", sensor.frame("fall"))
        assert rig.events() == events
