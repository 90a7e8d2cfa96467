"""Fake sensors, a fake serial line and a router with no broker, for the gateway's tests."""

import json
import os
import pty
import tty
from dataclasses import replace
from functools import cache

import numpy as np
from brokers import wait_until
from models import random_model

from bitfleet._edge import blob
from bitfleet._edge.blob.versions import version_of
from bitfleet._edge.inference.novelty import Exemplars
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.device_names import glob_matcher
from bitfleet._edge.link.envelope import wrap
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.failover import Failover
from bitfleet._gateway.inputs.statuses import StatusReader
from bitfleet._gateway.outputs.messages import MessageWriter
from bitfleet._gateway.routing.catalog import Catalog
from bitfleet._gateway.routing.router import Router
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet._gateway.traffic import LinkInfo, Uplink

MODEL = random_model(1)
OTHER_MODEL = random_model(2)


@cache
def code_of(model, label):
    """A code that the model classifies as this label."""
    codes = np.random.default_rng(0).integers(256, size=(2000, model.code_bytes), dtype=np.uint8)
    return codes[model.classify(codes) == model.classes.index(label)][0].tobytes()


def walking_exemplars(*labels):
    """One exemplar of walking for each label, with a novelty threshold that makes running unfamiliar."""
    codes = np.array([list(code_of(MODEL, label)) for label in ("walk", "run")], np.uint8)
    exemplars = Exemplars(codes[[0] * len(labels)], np.array(labels), 1.0)
    return replace(exemplars, threshold=float(exemplars.distances(codes).mean()))


class FakeSensor:
    """Makes consecutive frames whose windows are classified as the requested labels."""

    def __init__(self, model=MODEL, seq=0, **header):
        self.model, self.seq, self.header = model, seq, header
        self.id = PayloadCodec(model).encoder_id

    def frame(self, *labels, **header):
        """One frame, with a window for each label."""
        body = b"".join(code_of(self.model, label) for label in labels or self.model.classes[:1])
        self.seq += 1
        return pack_frame(Frame(FrameKind.BITS, self.id, self.seq - 1, body, **self.header | header))

    def frames(self, *labels):
        """A frame for each label."""
        return [self.frame(label) for label in labels]


def served_model(name, model, devices="*"):
    return ServedModel(name, model, version_of(blob.pack(model)), glob_matcher([devices]))


def catalog_of(models):
    """A catalog from a model, or a list of versions with the newest first, for each name."""
    lists = {name: versions if isinstance(versions, list) else [versions] for name, versions in models.items()}
    return Catalog(
        {
            name: [each if isinstance(each, ServedModel) else served_model(name, each) for each in versions]
            for name, versions in lists.items()
        }
    )


class RouterRig:
    """A router and its serialiser, on a fake clock. It stores the messages as a broker would."""

    def __init__(self, models=None, **settings):
        config, self.event_log, self.now = Config(**{"id": "g"} | settings), EventLog(), 1000.0
        self.router = Router(config, catalog_of(models or {"m": MODEL}), self.event_log)
        self.table, self.writer = self.router.table, MessageWriter(config)
        self.failover = Failover(config, self.table, self.event_log)
        self.reader = StatusReader(config, self.table, self.failover, self.event_log)
        self.messages, self.waiting, self.retained = [], [], {}

    def send(self, device, *frames, **flags):
        self.route([Uplink(device, frame, self.now, LinkInfo("mqtt"), **flags) for frame in frames])

    def route(self, uplinks):
        routed = self.router.route(uplinks, self.now)
        self.waiting += routed.waiting
        self.publish(routed.records)

    def wait(self, seconds):
        self.now += seconds
        self.table.sweep(self.now)
        self.publish(self.table.take_due(10**6, self.now))

    def publish(self, records):
        for message in self.writer.serialise(records):
            self.messages.append(message)
            if message.retain and message.payload:
                self.retained[message.topic] = message.payload
            elif message.retain:
                self.retained.pop(message.topic, None)

    def restore(self, topic, payload):
        self.reader.receive(topic, payload, self.now, retained=True)

    def swap(self, models):
        self.table.use_catalog(catalog_of(models))
        self.wait(0)

    def stop(self):
        self.table.schedule_final()
        self.publish(self.table.take_due(10**6, self.now))

    def restarted(self, models=None, **settings):
        """A new rig that has restored its devices from this one's retained messages."""
        new = RouterRig(models or self.table.catalog.versions, **settings)
        new.now, new.retained = self.now, dict(self.retained)
        for topic, payload in self.retained.items():
            new.restore(topic, payload)
        new.table.start_listening(self.now)
        return new

    def payloads(self, kind):
        return payloads(self.messages, kind)

    def events(self):
        return [event["label"] for event in self.payloads("event")]

    def state(self, device, model="m"):
        return json.loads(self.retained.get(f"bitfleet/{device}/state/{model}", "null"))

    def status(self, device):
        return json.loads(self.retained[f"bitfleet/{device}/status"])


def payloads(messages, kind):
    """The decoded payloads on the devices' topics of one kind: `class`, `state`, `event` or `status`."""
    return [
        json.loads(message.payload)
        for message in list(messages)
        if f"/{kind}/" in f"{message.topic}/" and "/_gateway/" not in message.topic and message.payload
    ]


def wait_for_payloads(messages, kind, count=1, **fields):
    """Wait until at least `count` payloads have these fields, and return all that do."""

    def matching():
        matches = [payload for payload in payloads(messages, kind) if fields.items() <= payload.items()]
        return matches if len(matches) >= count else None

    return wait_until(matching, f"{count} {kind} payloads with {fields}")


class FakeSerialLine:
    """A pty behind a symbolic link, as a USB adapter is behind /dev/serial/by-id."""

    def __init__(self, link):
        self.link, self.master = link, None
        self.plug()

    def plug(self):
        self.master, slave = pty.openpty()
        tty.setraw(slave)
        self.link.with_suffix(".new").symlink_to(os.ttyname(slave))
        self.link.with_suffix(".new").replace(self.link)
        os.close(slave)

    def unplug(self):
        if self.master is not None:
            os.close(self.master)
            self.link.unlink()
        self.master = None

    def write(self, data):
        while data:
            data = data[os.write(self.master, data[:4096]) :]

    def send(self, device, *frames):
        self.write(b"".join(wrap(device, frame) for frame in frames))
