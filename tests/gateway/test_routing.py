"""Routing and serialising frames, with no broker."""

import json
import logging
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import random_model, random_samples, random_tables
from rigs import MODEL, OTHER_MODEL, FakeSensor, RouterRig, code_of, served_model

from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.learn.encoder.codebook import fit_codebook
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame, parse_frame, write_raw
from bitfleet._gateway.config import Limits, OutputSettings
from bitfleet._gateway.routing.records import DeviceState, DeviceStatus, FrameResult, StateDeclared, StateEvent
from bitfleet._gateway.traffic import LinkInfo, Uplink


def test_the_router_returns_typed_records_with_the_state_after_its_event():
    uplink = Uplink("a/b", FakeSensor(seq=7).frame("run", "run", "run"), 1000.0, LinkInfo("mqtt"))
    records = RouterRig().router.route([uplink], 1000.0).records
    assert [type(record) for record in records] == [FrameResult, StateEvent, StateDeclared, DeviceState, DeviceStatus]
    result, event, declared, state, status = records
    assert (result.device, result.seq, result.labels, result.uplink) == ("a/b", 7, ["run"] * 3, uplink)
    assert (event.previous, event.state.label, event.uplink) == (None, "run", uplink)
    assert (declared.classes, state.label, state.seq, status.online, status.frames) == (
        MODEL.classes,
        "run",
        7,
        True,
        1,
    )


def test_a_result_gives_each_window_a_label_and_a_time():
    rig, sensor = RouterRig(), FakeSensor(seq=7)
    rig.send(
        "a",
        sensor.frame("idle", "walk", "run", age_ms=1500, saturated=True),
        sensor.frame("fall", "run", spacing_ms=5000),
    )
    first, second = rig.payloads("class")
    assert rig.messages[0].topic == "bitfleet/a/class/m"
    assert (first["device"], first["model"], first["seq"], first["saturated"]) == ("a", "m", 7, True)
    assert (first["labels"], first["label"], first["confidence"]) == (
        ["idle", "walk", "run"],
        "run",
        first["confidences"][2],
    )
    assert (first["times"], first["time"], first["time_uncertain"]) == ([997.22, 997.86, 998.5], 998.5, False)
    assert second["times"] == [995, 1000]


@pytest.mark.parametrize("kind", FrameKind)
def test_every_kind_of_frame_gets_the_labels_of_the_model(kind):
    samples = np.repeat(random_samples(MODEL.encoder.signal, 4), 8, axis=0)
    codes = MODEL.encoder.codes(MODEL.encoder.features(samples))
    model = replace(MODEL, codebook=fit_codebook(codes, MODEL.bits, None, 200))
    sent, body = PayloadCodec(model).write(kind, samples)
    (rig := RouterRig({"m": model})).send("a", pack_frame(Frame(sent, PayloadCodec(model).id(sent), 0, body)))
    (result,) = rig.payloads("class")
    assert (sent, result["labels"]) == (kind, model.labels(model.classify(codes)).tolist())
    assert result["confidences"] == (
        [None] * 32 if kind is FrameKind.LABEL else pytest.approx(model.decide(codes)[1], abs=1e-4)
    )


def test_several_encoders_and_several_models_are_served_from_one_batch():
    second = replace(MODEL, classes=(3, 7), tree=Tree.from_tables(random_tables(5, n_classes=2)))
    rig = RouterRig({"m": MODEL, "new": OTHER_MODEL, "barn": served_model("barn", second, "barn-*")})
    frames = {
        "barn-1": FakeSensor().frame("run"),
        "b": FakeSensor(OTHER_MODEL).frame("fall"),
        "c": FakeSensor().frame("walk"),
    }
    rig.route([Uplink(device, frame, 0, LinkInfo("mqtt")) for device, frame in frames.items()])
    barn = second.classes[second.classify(np.frombuffer(frames["barn-1"][5:], np.uint8)[None])[0]]
    expected = [("barn-1", "m", "run"), ("barn-1", "barn", barn), ("b", "new", "fall"), ("c", "m", "walk")]
    assert [(result["device"], result["model"], result["label"]) for result in rig.payloads("class")] == expected


def test_a_frame_of_an_unknown_encoder_waits_and_the_status_says_why():
    (rig := RouterRig()).send("a", (sensor := FakeSensor(OTHER_MODEL)).frame())
    assert (rig.payloads("class"), len(rig.waiting)) == ([], 1)
    assert f"id {sensor.id:04x} is loaded" in rig.status("a")["problem"]


def test_raw_samples_from_a_serial_port_are_forwarded_for_recording():
    frame = pack_frame(Frame(FrameKind.RAW, 0, 0, write_raw(np.ones((4, 3), np.int16), 50)))
    (rig := RouterRig()).route([Uplink("a", frame, rig.now - 2, LinkInfo("serial"))])
    assert rig.messages[0].topic == "bitfleet/a/frame"
    assert parse_frame(rig.messages[0].payload) == parse_frame(frame)._replace(age_ms=2000)
    assert (rig.waiting, rig.event_log.incidents) == ([], {"raw_samples": 1})


def test_a_frame_whose_age_would_overflow_is_forwarded_unchanged():
    rig, frame = RouterRig(output=OutputSettings(frames=True)), FakeSensor().frame(age_ms=2**32 - 1)
    rig.route([Uplink("a", frame, rig.now - 2, LinkInfo("serial"))])
    assert (rig.messages[0].topic, rig.messages[0].payload) == ("bitfleet/a/frame", frame)


@given(
    st.lists(
        st.tuples(st.integers(0x80, 0xBF) | st.integers(0, 255), st.booleans(), st.binary(max_size=24)), max_size=20
    )
)
def test_every_frame_gives_a_result_or_a_counted_incident(parts):
    rig, encoder_id = RouterRig(), FakeSensor().frame()[1:3]
    rig.send(
        "a",
        *(bytes([first]) + encoder_id * use_known_id + rest for first, use_known_id, rest in parts),
        FakeSensor().frame(),
    )
    assert len(rig.payloads("class")) + rig.event_log.incidents.total() + rig.event_log.reports == len(parts) + 1
    assert rig.payloads("class")[-1]["label"] == "idle"


def test_special_characters_in_names_are_safe_in_topics_payloads_and_the_log(caplog):
    model, device = random_model(1, classes=("a/b", "#", 'q"\n', "日本")), "x/+\n#"
    rig, sensor = RouterRig({"m": model}), FakeSensor(model, heartbeat_s=60)
    rig.send(device, *sensor.frames(*model.classes), b"junk")
    prefix = "bitfleet/x%2F%2B%0A%23/event/m/"
    assert [message.topic for message in rig.messages if "/event/" in message.topic] == [
        prefix + end for end in ("a%2Fb", "%23", 'q"%0A', "日本")
    ]
    assert [(event["device"], event["label"]) for event in rig.payloads("event")] == [
        (device, label) for label in model.classes
    ]
    assert [record.getMessage().isprintable() for record in caplog.records] == [True]


def test_msgpack_carries_the_same_as_json():
    plain, packed = RouterRig(), RouterRig(output=OutputSettings(format="msgpack"))
    for rig in plain, packed:
        rig.send("a", FakeSensor().frame("run", "run", "run"))
    assert [msgpack.unpackb(message.payload) for message in packed.messages] == [
        json.loads(message.payload) for message in plain.messages
    ]
    assert packed.restarted().table.devices["a"].trackers["m"].state.label == "run"


def test_events_only_leaves_out_the_results():
    (rig := RouterRig(output=OutputSettings(events_only=True))).send("a", *FakeSensor().frames(*["run"] * 9))
    assert [message.topic.split("/")[2] for message in rig.messages] == ["status", "event", "state"]


def test_a_flooding_device_is_rate_limited_and_500_quiet_ones_are_served(caplog):
    rig, noisy = RouterRig(limits=Limits(frames_per_s=10, burst=50)), FakeSensor()
    rig.send("noisy", noisy.frame())
    for second in range(10):
        rig.send("noisy", *noisy.frames(*["run"] * 500))
        for number in range(50):
            rig.send(f"quiet-{second}-{number}", noisy.frame())
        rig.now += 1
    served = [result["device"] for result in rig.payloads("class")]
    assert (served.count("noisy"), len(served) - served.count("noisy")) == (1 + 50 + 9 * 10, 500)
    assert rig.event_log.incidents == {"flooding": 5000 - 140}
    rig.event_log.summarise()
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 6
    assert "4860 in all" in caplog.text


def test_each_result_of_a_batch_carries_its_own_codes():
    rig, sensor, frames = RouterRig(), FakeSensor(), [("walk", "run"), ("fall",)]
    rig.send("d", *(sensor.frame(*labels) for labels in frames))
    assert [(result["encoder"], bytes.fromhex(result["codes"])) for result in rig.payloads("class")] == [
        (f"{sensor.id:04x}", b"".join(code_of(MODEL, label) for label in labels)) for labels in frames
    ]


@pytest.mark.parametrize("format_name", ["json", "msgpack"])
def test_a_gateway_knows_its_own_statuses_and_states_without_decoding_them(format_name):
    own, other = (RouterRig(id=name, output=OutputSettings(format=format_name)) for name in ("g", "big"))
    for rig in own, other:
        rig.table.note_battery("a", 50.0)
        rig.send("a", *FakeSensor().frames("idle", "idle", "idle"))
    assert [own.reader.is_own(payload) for payload in own.retained.values()] == [True, True]
    assert [own.reader.is_own(payload) for payload in other.retained.values()] == [False, False]
