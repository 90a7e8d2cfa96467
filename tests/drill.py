"""Two gateways and the console on a cluster, while first a node and then the active gateway are killed for good."""

import json
import select
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from brokers import free_port, wait_until
from clusters import SETTINGS
from models import random_model

import bitfleet
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._edge.service.connection import Endpoint
from bitfleet._edge.service.session import Session
from bitfleet._gateway.event_log import EventLog
from bitfleet.launch import PYTHON, child_process, running_gateway

MODEL = replace(random_model(1), classes=("at rest", "1.5 m/s", "*", ">"))
RUN = 25  # each device changes its label after this many frames
_UNSERVED = RUN  # frames of each device that reach the active gateway as it dies
_STALLED_S = 45


def fleet_frames(count):
    """The frames that each device sends."""
    codes = np.random.default_rng(0).integers(256, size=(2000, MODEL.code_bytes), dtype=np.uint8)
    labels, encoder = MODEL.classify(codes), PayloadCodec(MODEL).encoder_id
    bodies = [codes[labels == label][0].tobytes() for label in (0, 1)]
    return [pack_frame(Frame(FrameKind.BITS, encoder, seq, bodies[seq // RUN % 2])) for seq in range(count)]


@dataclass
class Heard:
    """What a subscriber in a persistent session has received. A frame is its device and sequence number."""

    results: Counter = field(default_factory=Counter)
    changes: Counter = field(default_factory=Counter)  # events, by device and run
    states: dict = field(default_factory=dict)
    gateways: dict = field(default_factory=dict)  # their statuses
    heartbeats: list = field(default_factory=list)  # their senders

    def add(self, topic, payload):
        _, device, kind, last, *_ = topic.split("/")
        if device == "_gateway" and last == "active":
            self.heartbeats.append(kind)
        elif device == "_gateway":
            self.gateways[kind] = payload.decode()
        elif kind == "state":
            self.states[device] = json.loads(payload)
        elif kind == "class":
            self.results[device, json.loads(payload)["seq"]] += 1
        else:
            self.changes[device, json.loads(payload)["seq"] // RUN] += 1


@contextmanager
def subscriber(cluster):
    filters = [
        f"bitfleet/{each}"
        for each in ["+/class/+", "+/event/+/+", "+/state/+", "_gateway/+/status", "_gateway/+/active"]
    ]
    endpoint = Endpoint(cluster.address(user="console"), "3.1.1", "drill")
    session, heard, stop = Session(endpoint, "drill", filters, EventLog(), lambda: None), Heard(), threading.Event()

    def run():
        while not stop.is_set():
            if not session.client:
                session.poll_connect(time.monotonic())
                time.sleep(0.01)
            elif session.has_buffered_input() or select.select([session.socket()], [], [], 0.1)[0]:
                messages, acknowledge = session.read_messages()
                for message in messages:
                    heard.add(message.topic, message.payload)
                if acknowledge:
                    acknowledge()
            session.tick(time.monotonic())
            session.flush()
        session.close()

    (thread := threading.Thread(target=run)).start()
    try:
        wait_until(lambda: session.ready, "the subscriber")
        yield heard
    finally:
        stop.set()
        thread.join()


class Site(ExitStack):
    """The processes, with the settings in deploy/cluster. Every client starts on the first node."""

    def __init__(self, cluster, store):
        super().__init__()
        self.cluster, self.folder, self.store, self.gateways = cluster, cluster.folder, store, {}
        (self.folder / "models").mkdir()
        bitfleet.save(MODEL, self.folder / "models" / "pump v1.2.bfm")
        for name in "password", "console-password":
            (self.folder / name).write_text(cluster.password)
        for name in "gateway.toml", "console.toml":
            shutil.copy(SETTINGS / name, self.folder)

    def options(self, name):
        return "--config", str(self.folder / f"{name}.toml"), "--broker", ",".join(self.cluster.urls)

    def start(self):
        options = *self.options("console"), "--store", self.store, "--listen", f"127.0.0.1:{free_port()}"
        log = self.folder / "console.log"
        self.console = self.enter_context(child_process([*PYTHON, "-m", "bitfleet", "console", *options], log))
        for name in "gateway-1", "gateway-2":
            (self.folder / name).mkdir()
            arguments = *self.options("gateway"), "--id", name, "--metrics", "off"
            self.gateways[name] = self.enter_context(running_gateway(arguments, self.folder / name))
        wait_until(lambda: "connected to" in log.read_text(), "the console")
        self.heard = self.enter_context(subscriber(self.cluster))
        return self

    def active_gateway(self):
        """Waits for three new heartbeats in a row from one gateway."""
        (heartbeats := self.heard.heartbeats).clear()
        wait_until(lambda: len(heartbeats) >= 3 and len(set(heartbeats[-3:])) == 1, "one gateway to be active")
        return heartbeats[-1]

    def stored(self):
        return Counter((each.device, each.seq) for each in bitfleet.history(store=self.store, detail=True).detail)

    def run(self, devices, count, frames_per_s):
        """Send `count` frames from each device, and return once the results and the store have stopped growing.

        The first node is killed a third of the way through, and the active gateway at two thirds. Like a real device,
        the sender repeats a frame until the broker has acknowledged it.
        """
        self.active_gateway()
        with connected(self.cluster.address(user="sensors")) as client:
            acknowledged = []
            client.on_publish = lambda *_: acknowledged.append(None)
            for seq, frame in enumerate(fleet_frames(count)):
                due, sent = time.monotonic() + len(devices) / frames_per_s, len(devices) * (seq + 1)
                if seq == 2 * count // 3 - _UNSERVED:  # so that it is sure to die with frames in hand
                    self.killed = self.active_gateway()
                    self.gateways[self.killed].send_signal(signal.SIGSTOP)
                for device in devices:
                    client.publish(f"bitfleet/{device}/up", frame, 1)
                if seq == count // 3:
                    self.cluster.kill(0)
                elif seq == 2 * count // 3:
                    self.gateways[self.killed].kill()
                wait_until(lambda sent=sent: len(acknowledged) >= sent, "the broker's acknowledgements")
                time.sleep(max(due - time.monotonic(), 0))
        self.active_gateway()
        wait_for_total(lambda: len(self.heard.results), sent)
        wait_for_total(lambda: bitfleet.history(store=self.store).windows, sent)


def wait_for_total(count, total):
    """Wait until a count reaches the total, or has stopped growing."""
    previous, grew_at = 0, time.monotonic()
    while (current := count()) < total and time.monotonic() - grew_at < _STALLED_S:
        previous, grew_at = current, time.monotonic() if current > previous else grew_at
        time.sleep(1)
