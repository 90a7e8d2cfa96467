"""The gateway's router and controller, and devices that run the Python updater, joined by a lossy link in virtual time.

The link judges the gateway independently of it: it keeps every downlink that went on the air, and refuses any that is
too large or that would double one in a network server's queue.
"""

import heapq
import json
import random
from dataclasses import replace
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np
from models import random_model, random_samples, random_tables

from bitfleet._edge import blob
from bitfleet._edge.blob.versions import version_of
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.link.airtime import LORAWAN_OVERHEAD_BYTES, lora_airtime_s
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.description import FirmwareLimits
from bitfleet._edge.link.downlinks import DeviceSettings, command_type
from bitfleet._edge.link.fetched import read_sample
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._edge.link.orders import new_order, pack_order
from bitfleet._edge.link.progress import OrderBook
from bitfleet._edge.link.regions import REGIONS
from bitfleet._firmware_sim.flash import MemoryFlash
from bitfleet._firmware_sim.updater import Updater, python_board
from bitfleet._gateway.config import Config
from bitfleet._gateway.control.controller import Controller
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.failover import Failover
from bitfleet._gateway.inputs.statuses import StatusReader
from bitfleet._gateway.outputs.messages import MessageWriter
from bitfleet._gateway.routing.catalog import Catalog
from bitfleet._gateway.routing.router import Router
from bitfleet._gateway.routing.served_model import ServedModel
from bitfleet._gateway.traffic import LinkInfo, RadioPath, Uplink

START = 1_700_000_000.0
EU868_BYTES = {7: 222, 8: 222, 9: 115, 10: 51, 11: 51, 12: 51}


@cache
def model_of_size(seed, size=1024):
    """A model whose device image takes up to `size` bytes, and no fewer than `size` - 8."""
    model = random_model(seed, bits=16, channels=1)
    for tables in range(1, 200):
        tree = Tree.from_tables(random_tables(seed, bits=16, count=tables, widths=(2, 2)))
        if len(blob.image(replace(model, tree=tree))) > size - 40:
            break
    padded = (replace(model, tree=tree, classes=("idle" + "_" * pad, "walk", "run", "fall")) for pad in range(60))
    return max((each for each in padded if len(blob.image(each)) <= size), key=lambda each: len(blob.image(each)))


@cache
def version(model):
    return version_of(blob.pack(model))


@cache
def _frame_id(model):
    return PayloadCodec(model).encoder_id


@cache
def window_of(model):
    return random_samples(model.encoder.signal, 1)[0]


class Node:
    """A device that sends one code in each period, and whatever its updater has to send."""

    def __init__(self, name, model, period_s, limits=FirmwareLimits(firmware="1.0"), verify=None):  # noqa: B008
        self.name, self.flash, self.seq, self.boot = name, MemoryFlash(), 0, 0
        self.saturates = self.falls_silent = lambda model: False
        self._arguments = name, model, python_board(model, limits), DeviceSettings(round(1000 * period_s)), self.flash
        self._verify, self.updater = verify, Updater(*self._arguments, verify=verify)

    def reboot(self, now_ms):
        self.updater = Updater(*self._arguments, verify=self._verify, now_ms=now_ms)
        self.seq, self.boot = 0, self.boot + 1

    def frame(self, now_ms):
        model = self.updater.model
        self.updater.add_window(window_of(model), False, now_ms)
        self.updater.windows_sent(self.seq)
        self.seq += 1
        body = (self.seq % 251).to_bytes(model.code_bytes, "little")
        return pack_frame(Frame(FrameKind.BITS, _frame_id(model), self.seq - 1, body, self.boot, self.saturates(model)))

    def management_frame(self, now_ms):
        updater = self.updater
        if frame := updater.peek(min(updater.board.limits.uplink_bytes, 1024), now_ms):
            updater.sent(now_ms)
        elif updater.changed:
            updater.open(now_ms)
        return frame

    def receive(self, downlink, now_ms):
        self.updater.receive(downlink)
        if self.updater.changed:
            self.updater.open(now_ms)


class Radio(NamedTuple):
    """One EU868 radio gateway and its network server."""

    spreading_factor: int = 7
    per_day: int | None = None
    next_uplink: bool = False
    """Whether the server keeps each downlink until the uplink after the one that it answers."""
    tells: bool = True
    """Whether it says when it has sent one."""
    rx2_only: bool = False
    sample_s_per_day: float | None = None


class Aired(NamedTuple):
    time: float
    device: str
    command: str
    size: int


class Air:
    """`radio` is None for MQTT. The broker is `retained`, and the gateway's disk is `disk`."""

    def __init__(self, *versions, radio=None, loss=0.0, seed=0, tick_s=1.0):
        self.versions, self.radio, self.loss, self.random = list(versions), radio, loss, random.Random(seed)
        self.now, self.config, self.tick_s, self._ticked_at = START, Config(id="g"), tick_s, 0.0
        self.nodes, self.aired, self.retained, self.disk = {}, [], {}, {}
        self.book, self.deaf = OrderBook(self.config.topics), set()
        self._events, self._numbers, self._queued, self._frame_due = [], count(), {}, {}
        self.start_gateway()

    # The gateway

    def start_gateway(self):
        """Start another process, with no warning to the one before."""
        self.event_log = EventLog()
        self.router, self.writer = Router(self.config, self._catalog(), self.event_log), MessageWriter(self.config)
        self.control = Controller(self.config, self.router.table, self.event_log)
        self.control.restore_saved(self.disk)
        failover = Failover(self.config, self.router.table, self.event_log)
        reader = StatusReader(self.config, self.router.table, failover, self.event_log)
        for topic, payload in list(self.retained.items()):
            self.control.receive(topic, payload)
            reader.receive(topic, payload, self.now, retained=True)
        self.router.table.start_listening(self.now)
        self.control.note_connection(self.now)

    def serve(self, model):
        self.versions = [model, *(other for other in self.versions if other is not model)]
        self.router.table.use_catalog(self._catalog())
        self.control.use_catalog()

    def _catalog(self):
        return Catalog({"m": [ServedModel("m", model, version(model)) for model in self.versions]})

    def route(self, uplinks):
        self._publish_records(self.router.route(uplinks, self.now).records)
        self.control.after_routing(uplinks, self.now)

    def tick(self):
        control, table, self._ticked_at = self.control, self.router.table, self.now
        control.tick(self.now, listening=True)
        table.sweep(self.now)
        while control.has_due or table.has_due:
            control.work(10**6, self.now)
            self._publish_records(table.take_due(10**6, self.now))
        control.queue_progress()
        while control.has_due:
            control.work(10**6, self.now)
        while control.jobs.to_publish:
            self.publish(*control.jobs.to_publish.pop(0))
        self._save()

    def _save(self):
        for key, value in self.control.take_unsaved().items():
            self.disk[key] = value
            if not value:
                del self.disk[key]

    def _publish_records(self, records):
        for message in self.writer.serialise(record for record in records if type(record).__name__ == "DeviceStatus"):
            self.retained[message.topic] = message.payload

    # The broker and the operator

    def publish(self, topic, payload):
        self.retained[topic] = payload
        if not payload:
            del self.retained[topic]
        self.book.update(topic, payload)
        if "/orders/" in topic:
            self.control.receive(topic, payload)

    def give(self, kind, devices="*", **wanted):
        order = new_order(kind, devices, wanted, self.now, self.book.orders.values())
        self.publish(self.config.topics.order(order.id), pack_order(order))
        return order.id

    def roll_out(self, model, devices="*", **options):
        previous = version(self.versions[0])
        self.serve(model)
        return self.give("rollout", devices, model="m", version=version(model), previous=previous, **options)

    def amend(self, order_id, state):
        order = self.book.orders[order_id].amended(state, self.now)
        self.publish(self.config.topics.order(order_id), pack_order(order))

    def status(self, name):
        return json.loads(self.retained[f"bitfleet/{name}/status"])

    def samples(self):
        return list(filter(None, (read_sample(self.config.topics, *message) for message in self.retained.items())))

    # The devices

    def add(self, number=1, period_s=10.0, model=None, **options):
        """Boot devices at random times within a period, and return them."""
        model, names = model or self.versions[-1], range(len(self.nodes), len(self.nodes) + number)
        nodes = [Node(f"d{index}", model, period_s, **options) for index in names]
        for node in nodes:
            self.nodes[node.name] = node
            self._frame_due[node.name] = start = self.now + self.random.uniform(0, period_s)
            heapq.heappush(self._events, (start, next(self._numbers), node))
        return nodes

    def running(self, model):
        """The names of the devices that run a model, and are not on trial."""
        crc = int.from_bytes(blob.image(model)[-4:], "little")
        reports = {name: node.updater.report for name, node in self.nodes.items()}
        return {name for name, report in reports.items() if (report.image_crc, report.phase) == (crc, 0)}

    def run(self, seconds, until=lambda: False):
        """Let this time pass, or less if `until()` becomes true. Returns whether it did."""
        end = self.now + seconds
        while self.now < end:
            next_tick = self._ticked_at + self.tick_s
            if self._events and self._events[0][0] < next_tick:
                self.now, _, node = heapq.heappop(self._events)
                heapq.heappush(self._events, (self._wake(node), next(self._numbers), node))
                continue
            self.now = max(self.now, next_tick)
            self.tick()
            if until():
                return True
        return False

    def finish(self, order_id, seconds=3600):
        """Run until an order has ended, and return its progress."""
        assert self.run(seconds, lambda: self.book.progress(order_id).has_ended), self.book.progress(order_id)
        return self.book.progress(order_id)

    def _wake(self, node):
        """Send a device's next uplink, and return when it may have another."""
        now_ms, name = round(1000 * (self.now - START)), node.name
        if node.falls_silent(node.updater.model):
            return self.now + 60
        is_late = node.seq and self.now >= self._frame_due[name]
        payload = None if is_late else node.management_frame(now_ms)
        if not payload and self.now >= self._frame_due[name]:
            payload = node.frame(now_ms)
            self._frame_due[name] = self.now + node.updater.settings.period_ms / 1000
        pause_s = 0.05
        if payload:
            if self.random.random() >= self.loss:
                self._deliver(node, payload, now_ms)
            if self.radio:  # its own duty cycle, and its receive windows
                pause_s = max(
                    100 * lora_airtime_s(len(payload) + LORAWAN_OVERHEAD_BYTES, self.radio.spreading_factor), 7
                )
        return max(self.now + pause_s, min(self._frame_due[name], START + node.updater.wake_ms / 1000))

    def _deliver(self, node, payload, now_ms):
        radio, name, link, path = self.radio, node.name, LinkInfo("mqtt"), None
        if radio:
            link = LinkInfo("chirpstack", spreading_factor=radio.spreading_factor)
            allowances = radio.per_day, radio.sample_s_per_day
            path = RadioPath(0, "down", name, 1, REGIONS["eu868"], radio.spreading_factor, "roof", *allowances)
        waiting = self._queued.pop(name, None)
        self.route([Uplink(name, payload, self.now, link, path=path)])
        for downlink in self.control.downlinks:
            assert (downlink.device, waiting) == (name, None), "a downlink was doubled"
            self._queued[name] = downlink.payload
            self._save()
        self.control.downlinks.clear()
        if not (radio and radio.next_uplink):
            waiting = self._queued.pop(name, None)
        if waiting and radio:
            assert len(waiting) <= EU868_BYTES[radio.spreading_factor]
            is_sent = not radio.rx2_only or len(waiting) <= EU868_BYTES[12]
            if radio.tells:
                self.control.note_downlink_event(name, sent=is_sent, now=self.now)
            waiting = is_sent and waiting
        if waiting:
            self.aired.append(Aired(self.now, name, command_type(waiting).__name__, len(waiting)))
            if self.random.random() >= self.loss and name not in self.deaf:
                node.receive(waiting, now_ms)

    # What went on the air

    def commands(self, name):
        return [each.command for each in self.aired if each.device == name]

    def busiest_hour_s(self):
        """The most time that the radio gateway spent sending in any hour."""
        times = np.array([each.time for each in self.aired])
        factor = self.radio.spreading_factor
        airtimes = [lora_airtime_s(each.size + LORAWAN_OVERHEAD_BYTES, factor, crc=False) for each in self.aired]
        total = np.concatenate([[0], np.cumsum(airtimes)])
        return (total[np.searchsorted(times, times + 3600)] - total[:-1]).max()

    def busiest_day(self):
        """The most downlinks that any device was sent in any 24 hours."""
        by_device = {}
        for each in self.aired:
            by_device.setdefault(each.device, []).append(each.time)
        return max(
            (np.searchsorted(times, np.add(times, 86_400)) - np.arange(len(times))).max()
            for times in by_device.values()
        )
